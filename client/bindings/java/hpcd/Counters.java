package hpcd;

import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/**
 * Counters on the platform thread that opens them. Any thread may read or close them.
 *
 * <pre>
 * try (Counters counters = Counters.open("cycles,instructions")) {
 *     work();
 *     System.out.println(counters.read());
 * }
 * </pre>
 */
public final class Counters implements AutoCloseable {
    /** The flags of hpcd_counters_open(3), in the order of their bits. */
    public enum Option {
        GROUP,
        CHILDREN,
        DISABLED,
        SINGLY,
        NO_RDPMC,
    }

    private final List<String> names = new ArrayList<>();
    private final long[] words;
    private long handle;

    private Counters(long handle) {
        this.handle = handle;
        for (byte[] name; (name = Native.name(handle, names.size())) != null; ) {
            names.add(Native.decode(name));
        }
        words = new long[names.size() * Value.WORDS];
    }

    /** The list is spelled as for hpcctl's -e. */
    public static Counters open(String events, Option... options) {
        int flags = 0;
        for (Option option : options) {
            flags |= 1 << option.ordinal();
        }
        long[] handle = new long[1];
        Native.check(Native.open(Native.encode(events), flags, handle));
        return new Counters(handle[0]);
    }

    private long handle() {
        if (handle == 0) {
            throw new IllegalStateException("the counters are closed");
        }
        return handle;
    }

    public List<String> names() {
        return Collections.unmodifiableList(names);
    }

    /** Why the event cannot be counted here; empty if it can. */
    public synchronized Optional<String> unavailable(String event) {
        if (!names.contains(event)) {
            throw new IllegalArgumentException("'" + event + "' is not one of " + names);
        }
        return Optional.ofNullable(
                Native.decode(Native.unavailable(handle(), names.indexOf(event))));
    }

    public synchronized void enable() {
        Native.check(Native.enable(handle(), true));
    }

    public synchronized void disable() {
        Native.check(Native.enable(handle(), false));
    }

    /** The counts since they were opened, by event and in the list's order. */
    public synchronized Map<String, Value> read() {
        Native.check(Native.read(handle(), words));
        Map<String, Value> values = new LinkedHashMap<>();
        for (int i = 0; i < names.size(); i++) {
            values.put(names.get(i), new Value(words, i * Value.WORDS));
        }
        return values;
    }

    @Override
    public synchronized void close() {
        Native.close(handle);
        handle = 0;
    }
}
