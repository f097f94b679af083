package redislock;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.SslOptions;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import redislock.testing.Certificate;
import redislock.testing.TestServer;

/** The waits here have no limit, so a mistake that is retried makes its test time out. */
class ConnectingTest extends WithServer {
    @Test
    void aMissingClientCertificateIsNamed(@TempDir Path directory) throws Exception {
        Certificate tls = Certificate.in(directory);
        int port = TestServer.freePort();
        try (TestServer secure = TestServer.start(tls.serving(port));
                RedisClient anonymous = RedisClient.create("rediss://127.0.0.1:" + port)) {
            for (String protocol : List.of("TLSv1.2", "TLSv1.3")) {
                SslOptions trust = SslOptions.builder()
                        .trustManager(tls.certificate().toFile())
                        .protocols(protocol)
                        .build();
                anonymous.setOptions(ClientOptions.builder().sslOptions(trust).build());
                try (RedisLocks refused = RedisLocks.create(anonymous)) {
                    assertThatThrownBy(refused.getLock("k")::lock).hasMessageContaining("certificate");
                }
            }
        }
    }

    @Test
    void aCertificateFileThatIsGoneIsNamed(@TempDir Path directory) throws Exception {
        Path file = Certificate.in(directory).certificate();
        try (RedisClient own = RedisClient.create(server.uri().replace("redis://", "rediss://"))) {
            SslOptions trust = SslOptions.builder().trustManager(file.toFile()).build();
            own.setOptions(ClientOptions.builder().sslOptions(trust).build());
            Files.delete(file);
            try (RedisLocks refused = RedisLocks.create(own)) {
                assertThatThrownBy(() -> refused.getLock("k").tryLock(5, TimeUnit.SECONDS))
                        .hasMessageContaining("Cannot connect: " + file);
            }
        }
    }

    @Test
    void aClientThatHasBeenShutDownIsNamed() throws Exception {
        try (TestServer node = TestServer.cluster(1).get(0)) {
            for (var own : List.of(RedisClient.create(server.uri()), RedisClusterClient.create(node.uri()))) {
                try (RedisLocks orphaned = RedisLocks.create(own)) {
                    orphaned.request("k").acquire().close();
                    own.shutdown();
                    assertThatThrownBy(orphaned.getLock("k")::lock).hasMessageContaining("shut down");
                }
            }
        }
    }

    /** It is loaded beside the old Lettuce. */
    public record OnOldLettuce(String uri) implements Runnable {
        @Override
        public void run() {
            RedisClient old = RedisClient.create(uri);
            try {
                RedisLocks.create(old).close();
            } finally {
                old.shutdown();
            }
        }
    }

    @Test
    void aLettuceThatIsTooOldIsNamed() throws Exception {
        List<URL> path = new ArrayList<>(
                List.of(new File("../client/target/refused.jar").toURI().toURL()));
        for (String entry : System.getProperty("java.class.path").split(File.pathSeparator, -1)) {
            if (!entry.contains("lettuce-core")) {
                path.add(new File(entry).toURI().toURL());
            }
        }
        try (URLClassLoader loader =
                new URLClassLoader(path.toArray(URL[]::new), ClassLoader.getPlatformClassLoader())) {
            Runnable application = (Runnable) loader.loadClass(OnOldLettuce.class.getName())
                    .getConstructor(String.class)
                    .newInstance(server.uri());
            assertThatThrownBy(application::run)
                    .hasMessage("Locks need Lettuce 6.6 or later, but this is 6.1.10.RELEASE");
        }
    }

    /** Lettuce would give up each poll before its answer could come. */
    @Test
    void aClusterClientsShortTimeoutDoesNotEndAWait() throws Exception {
        try (TestServer node = TestServer.cluster(1).get(0);
                RedisClusterClient hasty = RedisClusterClient.create(node.uri())) {
            hasty.getPartitions();
            hasty.setOptions(ClusterClientOptions.builder()
                    .timeoutOptions(TimeoutOptions.enabled(Duration.ofMillis(100)))
                    .build());
            try (RedisLocks patient =
                    RedisLocks.builder().commandTimeout(Duration.ofSeconds(20)).build(hasty)) {
                node.call("LOCK.ACQUIRE", "k", "rival", "2500");
                try (Hold hold = patient.request("k").acquire()) {
                    assertThat(node.call("INFO", "commandstats").toString()).containsPattern("lock.poll:calls=\\d,");
                }
            }
        }
    }

    @Test
    void thePrimaryIsFoundFromAReplicaAndAmongSeveralNodes() throws Exception {
        try (TestServer primary = TestServer.start();
                TestServer replica = TestServer.start("replicaof 127.0.0.1 " + primary.port())) {
            eventually(() -> replica.call("INFO", "replication").toString().contains("master_link_status:up"));
            RedisURI second = RedisURI.create(replica.uri());
            for (List<RedisURI> nodes : List.of(List.of(second), List.of(second, RedisURI.create(primary.uri())))) {
                try (RedisLocks found = RedisLocks.builder().buildMasterReplica(client, nodes)) {
                    Hold first = found.request("k").acquire();
                    CompletableFuture<Hold> next = found.request("k").acquireAsync();
                    eventually(() -> primary.lockInfo("k", "waiters").equals(1L));
                    first.close();
                    next.get().close();
                }
            }
        }
    }
}
