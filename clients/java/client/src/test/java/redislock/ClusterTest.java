package redislock;

import static org.assertj.core.api.Assertions.assertThat;

import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import redislock.testing.TestServer;

@Timeout(120)
class ClusterTest {
    @Test
    @SuppressWarnings("LockNotBeforeTry")
    void aKeyThatIsLostWhileAnotherIsReenteredIsTakenAgain() throws Exception {
        List<TestServer> nodes = TestServer.cluster(3);
        TestServer ofA = nodes.get(2);
        TestServer ofB = nodes.get(0);
        try (RedisClusterClient client = RedisClusterClient.create(ofA.uri());
                RedisLocks locks = RedisLocks.builder()
                        .commandTimeout(Duration.ofSeconds(20))
                        .build(client)) {
            DistributedLock first =
                    locks.request("a").lease(Duration.ofSeconds(3)).asLock();
            first.lock();
            locks.getLock("b").lock();
            first.onLost(loss -> ofB.thaw());
            String token = first.tokens().get(0);
            FutureTask<Object> deletion = new FutureTask<>(() -> {
                TestServer.await(() -> ofA.call("LOCK.HELD", "a", token).equals(2L));
                return ofA.call("DEL", "a");
            });
            ofB.freeze();
            WithServer.inThread(deletion);
            DistributedLock both = locks.getMultiLock("a", "b");
            both.lockInterruptibly();
            assertThat(deletion.get()).isEqualTo(1L);
            assertThat(both.isValid()).isTrue();
            both.unlock();
            locks.getLock("b").unlock();
        } finally {
            nodes.forEach(TestServer::close);
        }
    }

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
