package redislock.internal.adapter;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Decodes a reply of any shape. Lettuce's own outputs each throw on the shapes that they do not expect. */
class ReplyOutput extends CommandOutput<byte[], byte[], @Nullable Object> {
    private record OpenList(List<@Nullable Object> items, int size) {}

    private final Deque<OpenList> open = new ArrayDeque<>(0);

    ReplyOutput() {
        super(ByteArrayCodec.INSTANCE, null);
    }

    @Override
    public void set(@Nullable ByteBuffer bytes) {
        add(bytes == null ? null : UTF_8.decode(bytes).toString());
    }

    @Override
    public void set(long integer) {
        add(integer);
    }

    @Override
    public void set(double number) {
        add(number);
    }

    @Override
    public void set(boolean value) {
        add(value);
    }

    @Override
    public void multi(int count) {
        List<@Nullable Object> items = count < 0 ? null : new ArrayList<>();
        add(items);
        if (items != null && count > 0) {
            open.push(new OpenList(items, count));
        }
    }

    private void add(@Nullable Object value) {
        OpenList list = open.peek();
        if (list == null) {
            output = value;
            return;
        }
        list.items.add(value);
        if (list.items.size() == list.size) {
            open.pop();
        }
    }
}
