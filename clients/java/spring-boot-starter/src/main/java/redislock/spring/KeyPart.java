package redislock.spring;

import java.lang.reflect.Field;
import java.util.Collection;
import java.util.EnumMap;
import java.util.EnumSet;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.SortedMap;
import java.util.SortedSet;
import org.jspecify.annotations.Nullable;
import org.springframework.expression.TypedValue;
import org.springframework.expression.spel.ExpressionState;
import org.springframework.expression.spel.SpelNode;
import org.springframework.expression.spel.ast.OpPlus;
import org.springframework.expression.spel.ast.SpelNodeImpl;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** An operand of {@code +} in a key. SpEL has no hook for it, and would make "order:null" of a null. */
final class KeyPart extends SpelNodeImpl {
    static final Field CHILDREN = Objects.requireNonNull(ReflectionUtils.findField(SpelNodeImpl.class, "children"));

    static {
        ReflectionUtils.makeAccessible(CHILDREN);
    }

    private KeyPart(SpelNodeImpl operand) {
        super(operand.getStartPosition(), operand.getEndPosition(), operand);
    }

    /** Puts one round every such operand in the tree. */
    static void insertInto(SpelNode node) {
        SpelNodeImpl[] operands = (SpelNodeImpl[]) Objects.requireNonNull(ReflectionUtils.getField(CHILDREN, node));
        for (int i = 0; i < operands.length; i++) {
            insertInto(operands[i]);
            if (node instanceof OpPlus) {
                operands[i] = new KeyPart(operands[i]);
            }
        }
    }

    static String text(@Nullable Object part) {
        if (part instanceof Optional<?> optional) {
            return text(optional.orElse(null));
        }
        if (part == null) {
            throw new IllegalArgumentException("the key, or a part of it, is null");
        }
        if (part instanceof String string) {
            return string;
        }
        checkText(part);
        return part.toString();
    }

    /** If equal values can differ in their text, each caller could get a lock to itself. */
    private static void checkText(Object part) {
        boolean isSorted = part instanceof SortedSet
                || part instanceof SortedMap
                || part instanceof EnumSet
                || part instanceof EnumMap;
        Assert.isTrue(
                isSorted || !(part instanceof Set || part instanceof Map),
                () -> part.getClass().getTypeName() + " is not sorted, so it cannot be part of a key");
        Assert.isTrue(
                ClassUtils.getMethod(part.getClass(), "toString").getDeclaringClass() != Object.class,
                () -> part.getClass().getTypeName() + " has no toString(), so it cannot be part of a key");
        if (part instanceof Collection<?> items) {
            items.stream().filter(Objects::nonNull).forEach(KeyPart::checkText);
        }
    }

    @Override
    public TypedValue getValueInternal(ExpressionState state) {
        TypedValue operand = children[0].getValueInternal(state);
        return operand.getValue() instanceof Number ? operand : new TypedValue(text(operand.getValue()));
    }

    @Override
    public String toStringAST() {
        return children[0].toStringAST();
    }
}
