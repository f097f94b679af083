package redislock;

import static org.assertj.core.api.Assertions.assertThat;

import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import redislock.testing.TestServer;

@Timeout(120)
class ClusterTest {
    @Test
    void everyNodeGetsTheCredentialsOfTheSeed() throws Exception {
        List<TestServer> nodes = TestServer.cluster(3);
        nodes.forEach(node -> node.call("CONFIG", "SET", "requirepass", "secret"));
        try (RedisClusterClient client = RedisClusterClient.create(
                "redis://secret@127.0.0.1:" + nodes.get(0).port())) {
            // As Lettuce leaves them when it takes the view of a node that it has discovered.
            client.getPartitions()
                    .forEach(member -> member.setUri(
                            RedisURI.create("127.0.0.1", member.getUri().getPort())));
            try (RedisLocks locks = RedisLocks.create(client)) {
                locks.checkModule();
                assertThat(locks.request("a", "b", "c").tryAcquire(Duration.ofSeconds(20)))
                        .isPresent();
            }
        } finally {
            nodes.forEach(TestServer::close);
        }
    }
}
