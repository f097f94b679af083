<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>redislock</groupId>
    <artifactId>redis-lock-parent</artifactId>
    <version>0.3.0</version>
  </parent>

  <artifactId>redis-lock-test-servers</artifactId>
  <description>Starts real servers for the tests of the other modules.</description>

  <properties>
    <maven.install.skip>true</maven.install.skip>
  </properties>
</project>
