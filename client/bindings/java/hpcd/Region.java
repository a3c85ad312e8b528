package hpcd;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;

/**
 * One call of a named region, on a platform thread.
 *
 * <pre>
 * try (Region solve = Region.begin("solve")) {
 *     work();
 * }
 * </pre>
 */
public final class Region implements AutoCloseable {
    private static final int WALL_ONLY = 1;
    private static final int EEXIST = 17;
    private static final Map<String, Integer> NUMBERS = new ConcurrentHashMap<>();

    private final int number;
    private final Thread thread = Thread.currentThread();
    private boolean closed;

    private Region(int number) {
        this.number = number;
    }

    private static int find(String name) {
        byte[] bytes = Native.encode(name);
        int number = Native.define(bytes, 0);
        return Native.check(number == -EEXIST ? Native.define(bytes, WALL_ONLY) : number);
    }

    public static Region begin(String name) {
        Region region = new Region(NUMBERS.computeIfAbsent(name, Region::find));
        Native.check(Native.enter(region.number));
        return region;
    }

    /** Keeps a region to calls and wall time, which is cheaper. Call it before the region begins. */
    public static void defineWallOnly(String name) {
        Native.check(Native.define(Native.encode(name), WALL_ONLY));
    }

    /** Chooses the events that regions count. Call it before the first region begins. */
    public static void countEvents(String events) {
        Native.check(Native.regionEvents(Native.encode(events)));
    }

    /** Does now what the thread's first region would, and throws if no daemon collects them. */
    public static void connect() {
        Native.check(Native.regionConnect());
    }

    /** Why regions cannot count one of their events here; empty if they can. */
    public static Optional<String> unavailable(String event) {
        int index = 0;
        for (byte[] name; (name = Native.regionEventName(index)) != null; index++) {
            if (Native.decode(name).equals(event)) {
                return Optional.ofNullable(Native.decode(Native.regionEventUnavailable(index)));
            }
        }
        throw new IllegalArgumentException("'" + event + "' is not one of the regions' events");
    }

    /** Those of the whole process, in the order in which they first appeared. */
    public static List<String> names() {
        List<String> names = new ArrayList<>();
        for (byte[] name; (name = Native.regionName(names.size())) != null; ) {
            names.add(Native.decode(name));
        }
        return names;
    }

    /** Over all threads. */
    public static Totals totals(String name) {
        return new Totals(name, true);
    }

    public static Totals threadTotals(String name) {
        return new Totals(name, false);
    }

    @Override
    public void close() {
        if (Thread.currentThread() != thread) {
            throw new IllegalStateException("a region must end on the thread where it began");
        }
        if (!closed) {
            Native.check(Native.leave(number));
            closed = true;
        }
    }
}
