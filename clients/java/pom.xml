<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <groupId>redislock</groupId>
  <artifactId>redis-lock-parent</artifactId>
  <version>0.3.0</version>
  <packaging>pom</packaging>

  <modules>
    <module>test-servers</module>
    <module>client</module>
    <module>conformance-driver</module>
    <module>newest-lettuce</module>
    <module>redisson</module>
    <module>spring-boot-starter</module>
    <module>spring-tests</module>
    <module>spring-tests-boot3</module>
    <module>example-shop</module>
  </modules>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <maven.compiler.release>17</maven.compiler.release>
    <!-- Those of Spring Boot 2.7, which the tests show to be refused. -->
    <lettuce.refused>6.1.10.RELEASE</lettuce.refused>
    <spring-boot.refused>2.7.18</spring-boot.refused>
    <lettuce.oldest>6.6.0.RELEASE</lettuce.oldest>
    <lettuce.newest>7.9.0.RELEASE</lettuce.newest>
    <spring-boot.oldest>3.5.16</spring-boot.oldest>
    <spring-boot.newest>4.2.0</spring-boot.newest>
    <shedlock.oldest>6.10.0</shedlock.oldest>
    <shedlock.newest>7.7.0</shedlock.newest>
    <jspecify.version>1.0.1</jspecify.version>
    <junit.version>6.1.3</junit.version>
    <assertj.version>3.27.7</assertj.version>
    <awaitility.version>4.4.0</awaitility.version>
    <!-- For a module that switches a check off. -->
    <errorprone.extra/>
    <redisson.version>4.8.0</redisson.version>
    <!-- Short runs end before the optimizing compiler pays off. -->
    <argLine>-XX:TieredStopAtLevel=1 -XX:+UseSerialGC</argLine>
  </properties>

  <build>
    <pluginManagement>
      <plugins>
        <plugin>
          <artifactId>maven-compiler-plugin</artifactId>
          <version>3.16.0</version>
          <configuration>
            <parameters>true</parameters>
          </configuration>
        </plugin>
        <plugin>
          <artifactId>maven-dependency-plugin</artifactId>
          <version>3.11.0</version>
        </plugin>
        <plugin>
          <artifactId>maven-install-plugin</artifactId>
          <version>3.2.0</version>
        </plugin>
        <plugin>
          <artifactId>maven-jar-plugin</artifactId>
          <version>3.5.1</version>
        </plugin>
        <plugin>
          <artifactId>maven-resources-plugin</artifactId>
          <version>3.5.0</version>
        </plugin>
        <plugin>
          <artifactId>maven-surefire-plugin</artifactId>
          <version>3.6.1</version>
        </plugin>
        <plugin>
          <groupId>com.diffplug.spotless</groupId>
          <artifactId>spotless-maven-plugin</artifactId>
          <version>3.11.0</version>
          <configuration>
            <java>
              <palantirJavaFormat>
                <version>2.103.0</version>
              </palantirJavaFormat>
            </java>
          </configuration>
        </plugin>
      </plugins>
    </pluginManagement>
  </build>

  <profiles>
    <!-- Error Prone on all code, and NullAway on the packages that are @NullMarked. -->
    <profile>
      <id>lint</id>
      <build>
        <!-- Apart, or classes that a plain build has compiled would pass unexamined. -->
        <directory>${project.basedir}/target/lint</directory>
        <plugins>
          <plugin>
            <artifactId>maven-compiler-plugin</artifactId>
            <configuration>
              <failOnWarning>true</failOnWarning>
              <compilerArgs>
                <arg>-Xlint:all,-processing,-serial,-try,-classfile,-path</arg>
                <arg>-XDcompilePolicy=simple</arg>
                <arg>--should-stop=ifError=FLOW</arg>
                <arg>-Xplugin:ErrorProne -Xep:NullAway:ERROR -XepOpt:NullAway:OnlyNullMarked=true -XepDisableWarningsInGeneratedCode -XepExcludedPaths:.*/generated-sources/.* ${errorprone.extra}</arg>
              </compilerArgs>
              <annotationProcessorPaths>
                <path>
                  <groupId>com.google.errorprone</groupId>
                  <artifactId>error_prone_core</artifactId>
                  <!-- The last that runs on Java 17. -->
                  <version>2.42.0</version>
                </path>
                <path>
                  <groupId>com.uber.nullaway</groupId>
                  <artifactId>nullaway</artifactId>
                  <version>0.14.4</version>
                </path>
              </annotationProcessorPaths>
            </configuration>
            <executions>
              <execution>
                <id>default-testCompile</id>
                <configuration>
                  <compilerArgs>
                    <arg>-XDcompilePolicy=simple</arg>
                    <arg>--should-stop=ifError=FLOW</arg>
                    <arg>-Xplugin:ErrorProne -Xep:NullAway:OFF -XepOpt:NullAway:OnlyNullMarked=true ${errorprone.extra}</arg>
                  </compilerArgs>
                </configuration>
              </execution>
            </executions>
          </plugin>
        </plugins>
      </build>
    </profile>
  </profiles>
</project>
