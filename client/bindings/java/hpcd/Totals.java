package hpcd;

import java.util.LinkedHashMap;
import java.util.Map;
import java.util.OptionalLong;

/** A region's totals at one moment, with those of the regions inside it. */
public final class Totals {
    private static final int HEAD = 8;
    private static final int EVENTS_MAX = 8;
    static final int WORDS = HEAD + EVENTS_MAX * Value.WORDS;

    private final long[] words = new long[WORDS];

    Totals(String name, boolean allThreads) {
        Native.check(Native.regionRead(Native.encode(name), allThreads, words));
    }

    public long calls() {
        return words[0];
    }

    /** How many threads are in it. */
    public long open() {
        return words[1];
    }

    /** How many have ever been. */
    public long threads() {
        return words[6];
    }

    public long wallNanos() {
        return words[2];
    }

    /** The most of any one thread. */
    public long maxWallNanos() {
        return words[7];
    }

    /** Empty for a region that keeps wall time alone. */
    public OptionalLong cpuNanos() {
        return words[4] != 0 ? OptionalLong.of(words[3]) : OptionalLong.empty();
    }

    /** By event, for those of {@link Region#countEvents}. */
    public Map<String, Value> counts() {
        Map<String, Value> values = new LinkedHashMap<>();
        for (int i = 0; i < words[5]; i++) {
            values.put(
                    Native.decode(Native.regionEventName(i)),
                    new Value(words, HEAD + i * Value.WORDS));
        }
        return values;
    }

    @Override
    public String toString() {
        return "calls=" + calls() + " open=" + open() + " threads=" + threads()
                + " wall_ns=" + wallNanos() + " max_wall_ns=" + maxWallNanos()
                + (cpuNanos().isPresent() ? " cpu_ns=" + cpuNanos().getAsLong() : "")
                + (counts().isEmpty() ? "" : " " + counts());
    }
}
