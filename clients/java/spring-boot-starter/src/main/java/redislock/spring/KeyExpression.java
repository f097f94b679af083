package redislock.spring;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;
import org.springframework.core.DefaultParameterNameDiscoverer;
import org.springframework.expression.BeanResolver;
import org.springframework.expression.ParseException;
import org.springframework.expression.spel.SpelNode;
import org.springframework.expression.spel.ast.CompoundExpression;
import org.springframework.expression.spel.ast.PropertyOrFieldReference;
import org.springframework.expression.spel.ast.VariableReference;
import org.springframework.expression.spel.standard.SpelExpression;
import org.springframework.expression.spel.standard.SpelExpressionParser;
import org.springframework.expression.spel.support.StandardEvaluationContext;
import org.springframework.util.Assert;
import org.springframework.util.ObjectUtils;

/** One of {@link Locked}'s expressions. It refuses what SpEL would quietly make into a wrong key. */
final class KeyExpression {
    private static final SpelExpressionParser PARSER = new SpelExpressionParser();
    private static final String QUOTE_TEXT = "text needs single quotes, as in \"'order:' + #id\"";

    private final SpelExpression expression;
    private final Map<String, Integer> argumentPositions = new HashMap<>();
    private final StandardEvaluationContext template = new StandardEvaluationContext();

    KeyExpression(String source, Method method, BeanResolver beans) {
        Assert.hasText(source, "a key is empty");
        try {
            expression = PARSER.parseRaw(source);
        } catch (ParseException e) {
            throw new IllegalArgumentException("the key \"%s\" is not SpEL: %s".formatted(source, QUOTE_TEXT), e);
        }
        @Nullable String[] names = new DefaultParameterNameDiscoverer().getParameterNames(method);
        for (int i = 0; i < method.getParameterCount(); i++) {
            argumentPositions.putIfAbsent("p" + i, i);
            argumentPositions.putIfAbsent("a" + i, i);
            if (names != null && names[i] != null) {
                argumentPositions.put(names[i], i);
            }
        }
        checkNames(expression.getAST(), false);
        KeyPart.insertInto(expression.getAST());
        template.setBeanResolver(beans);
    }

    /** SpEL takes an unknown variable for null. {@code hasSubject} is true to the right of a dot. */
    private void checkNames(SpelNode node, boolean hasSubject) {
        String text = node.toStringAST();
        if (node instanceof VariableReference && !(hasSubject && text.equals("#this"))) {
            Assert.isTrue(
                    argumentPositions.containsKey(text.substring(1)),
                    () -> "%s is not one of its arguments %s; their names need javac's -parameters"
                            .formatted(text, new TreeSet<>(argumentPositions.keySet())));
        }
        if (node instanceof PropertyOrFieldReference) {
            Assert.isTrue(hasSubject, () -> "%s in its key means nothing: %s".formatted(text, QUOTE_TEXT));
        }
        for (int i = 0; i < node.getChildCount(); i++) {
            checkNames(node.getChild(i), hasSubject || (node instanceof CompoundExpression && i > 0));
        }
    }

    List<String> evaluate(@Nullable Object[] arguments) {
        StandardEvaluationContext context = new StandardEvaluationContext();
        // Shares the accessors, and so their caches of reflection.
        template.applyDelegatesTo(context);
        argumentPositions.forEach((name, position) -> context.setVariable(name, arguments[position]));
        Object value = expression.getValue(context);
        if (value != null && value.getClass().isArray()) {
            Assert.isTrue(!(value instanceof byte[] || value instanceof char[]), "a key must be text, not an array");
            value = Arrays.asList(ObjectUtils.toObjectArray(value));
        }
        List<String> keys = new ArrayList<>();
        if (value instanceof Collection<?> several) {
            several.forEach(key -> keys.add(KeyPart.text(key)));
        } else {
            keys.add(KeyPart.text(value));
        }
        Assert.isTrue(!keys.contains(""), "a key is empty");
        return keys;
    }

    @Override
    public String toString() {
        return expression.getExpressionString();
    }
}
