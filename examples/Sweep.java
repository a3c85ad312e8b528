// A region for each phase, and counters around the whole.
//
//     hpcctl run -- java -cp "$(pkg-config --variable=jar libhpcd)" Sweep.java

import hpcd.Counters;
import hpcd.HpcdException;
import hpcd.Region;
import hpcd.Totals;

public final class Sweep {
    private Sweep() {}

    @SuppressWarnings("try") // a region is only there to be closed
    private static void solve() {
        try (Region solve = Region.begin("solve")) {
            double[] cells = new double[1_000_000];
            cells[0] = 1;
            for (int sweep = 0; sweep < 10; sweep++) {
                try (Region region = Region.begin("sweep")) {
                    for (int i = 1; i < cells.length - 1; i++) {
                        cells[i] = (cells[i - 1] + cells[i + 1] + 1) / 2;
                    }
                }
            }
        }
    }

    private static Counters openOrNull() {
        try {
            return Counters.open("page-faults,instructions,cycles");
        } catch (HpcdException e) {
            System.err.println("going on without counters: " + e.getMessage());
            return null;
        }
    }

    public static void main(String[] arguments) {
        try (Counters counters = openOrNull()) {
            solve();
            if (counters != null) {
                counters.read().forEach((name, value) -> System.out.println(name + ": " + value));
            }
        }
        Totals totals = Region.totals("sweep");
        System.out.println("sweep: " + totals.calls() + " calls, " + totals.wallNanos() + " ns");
    }
}
