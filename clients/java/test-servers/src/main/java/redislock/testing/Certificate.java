package redislock.testing;

import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;

/** A self-signed certificate for 127.0.0.1, which servers and clients both show and trust. */
public record Certificate(Path certificate, Path key) {
    public static Certificate in(Path directory) throws Exception {
        Path store = directory.resolve("store.p12");
        List<String> keytool = new ArrayList<>(List.of(
                Path.of(System.getProperty("java.home"), "bin", "keytool").toString(), "-keystore", store.toString()));
        keytool.addAll(List.of(("-J-XX:TieredStopAtLevel=1 -genkeypair -alias test -keyalg EC -storepass secret"
                        + " -dname CN=test -ext san=ip:127.0.0.1,dns:localhost")
                .split(" ")));
        if (new ProcessBuilder(keytool).start().waitFor() != 0) {
            throw new IllegalStateException("keytool failed");
        }
        char[] password = "secret".toCharArray();
        KeyStore keys = KeyStore.getInstance(store.toFile(), password);
        return new Certificate(
                pem(
                        directory.resolve("test.crt"),
                        "CERTIFICATE",
                        keys.getCertificate("test").getEncoded()),
                pem(
                        directory.resolve("test.key"),
                        "PRIVATE KEY",
                        keys.getKey("test", password).getEncoded()));
    }

    private static Path pem(Path file, String kind, byte[] bytes) throws Exception {
        String body = Base64.getMimeEncoder(64, new byte[] {'\n'}).encodeToString(bytes);
        return Files.writeString(file, "-----BEGIN " + kind + "-----\n" + body + "\n-----END " + kind + "-----\n");
    }

    /** Lines for a server's configuration. */
    public String serving(int port) {
        return String.join(
                "\n",
                "tls-port " + port,
                "tls-cert-file \"" + certificate + '"',
                "tls-key-file \"" + key + '"',
                "tls-ca-cert-file \"" + certificate + '"');
    }

    /** For a Spring Boot application. */
    public String[] properties() {
        return new String[] {
            "spring.data.redis.ssl.bundle=redis",
            "spring.ssl.bundle.pem.redis.keystore.certificate=" + certificate.toUri(),
            "spring.ssl.bundle.pem.redis.keystore.private-key=" + key.toUri(),
            "spring.ssl.bundle.pem.redis.truststore.certificate=" + certificate.toUri()
        };
    }
}
