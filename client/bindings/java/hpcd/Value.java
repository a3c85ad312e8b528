package hpcd;

import java.util.Locale;
import java.util.OptionalLong;

/** One event's count, with how much of the time it was counted. */
public final class Value {
    /** Those of struct hpcd_value. */
    static final int WORDS = 5;

    private final long[] words = new long[WORDS];

    Value(long[] from, int at) {
        System.arraycopy(from, at, words, 0, WORDS);
    }

    /** Exact or estimated, as {@link #coverage} says; empty if it is unknown. */
    public OptionalLong count() {
        return coverage() > 0 ? OptionalLong.of(words[1]) : OptionalLong.empty();
    }

    /** What the counter saw while it ran. */
    public long raw() {
        return words[0];
    }

    public long enabledNanos() {
        return words[2];
    }

    public long runningNanos() {
        return words[3];
    }

    /** 1 if the count is exact, 0 if it is unknown, and else it is an estimate. */
    public double coverage() {
        return Double.longBitsToDouble(words[4]);
    }

    /** What happened after an earlier reading of the same event. */
    public Value since(Value before) {
        long[] both = new long[2 * WORDS];
        System.arraycopy(before.words, 0, both, 0, WORDS);
        System.arraycopy(words, 0, both, WORDS, WORDS);
        return new Value(Native.between(both), 0);
    }

    @Override
    public String toString() {
        if (coverage() == 0) {
            return "unknown";
        }
        return coverage() == 1
                ? Long.toString(words[1])
                : String.format(Locale.ROOT, "~%d (%.1f%% counted)", words[1], 100 * coverage());
    }
}
