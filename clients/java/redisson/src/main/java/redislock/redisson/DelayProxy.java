package redislock.redisson;

import java.io.Closeable;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.locks.LockSupport;

/** Lengthens the round trip to a local server, by half of the delay each way. */
final class DelayProxy implements AutoCloseable {
    @SuppressWarnings("ArrayRecordComponent") // It is never compared.
    private record Chunk(long dueAt, byte[] bytes) {}

    private interface Job {
        void run() throws IOException, InterruptedException;
    }

    private final ServerSocket listener = new ServerSocket(0, 512, InetAddress.getLoopbackAddress());

    DelayProxy(int port, Duration delay) throws IOException {
        start(listener, () -> {
            while (true) {
                Socket client = listener.accept();
                Socket server = new Socket(InetAddress.getLoopbackAddress(), port);
                forward(client, server, delay.toNanos() / 2);
                forward(server, client, delay.toNanos() / 2);
            }
        });
    }

    String uri() {
        return "redis://127.0.0.1:" + listener.getLocalPort();
    }

    @Override
    public void close() throws IOException {
        listener.close();
    }

    /** Reading goes on during a delay, or a pipelined call would pay for the one before it. */
    private static void forward(Socket from, Socket to, long delayNanos) throws IOException {
        to.setTcpNoDelay(true);
        BlockingQueue<Chunk> line = new LinkedBlockingQueue<>();
        start(() -> line.add(new Chunk(0, new byte[0])), () -> {
            byte[] buffer = new byte[16384];
            for (int count; (count = from.getInputStream().read(buffer)) > 0; ) {
                line.add(new Chunk(System.nanoTime() + delayNanos, Arrays.copyOf(buffer, count)));
            }
        });
        start(to, () -> {
            for (Chunk chunk = line.take(); chunk.bytes.length > 0; chunk = line.take()) {
                while (chunk.dueAt - System.nanoTime() > 0) {
                    LockSupport.parkNanos(chunk.dueAt - System.nanoTime());
                }
                to.getOutputStream().write(chunk.bytes);
            }
        });
    }

    private static void start(Closeable atEnd, Job job) {
        Thread thread = new Thread(() -> {
            try (atEnd) {
                job.run();
            } catch (IOException | InterruptedException e) {
                // One side has closed, and closing passes that on.
            }
        });
        thread.setDaemon(true);
        thread.start();
    }
}
