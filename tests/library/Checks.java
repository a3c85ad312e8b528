import hpcd.Counters;
import hpcd.HpcdException;
import hpcd.Region;
import hpcd.Value;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;

/** Uses all of the Java binding, and prints what came of it. */
@SuppressWarnings("try")
public final class Checks {
    private static final String NAME = "r\u00e9gion \u6f22 \ud83d\ude00 \"q\"";

    private Checks() {}

    private static void refused(Runnable action) {
        try {
            action.run();
            System.out.println("accepted");
        } catch (HpcdException e) {
            System.out.println(e.name() + " " + e.errno() + " " + e.getMessage().contains("cycles"));
        } catch (CompletionException e) {
            System.out.println(e.getCause().getClass().getSimpleName());
        } catch (IllegalArgumentException | IllegalStateException e) {
            System.out.println(e.getClass().getSimpleName());
        }
    }

    /** Makes that many calls of access(). */
    private static void work(int n) {
        for (int i = 0; i < n; i++) {
            new java.io.File("/").canRead();
        }
    }

    public static void main(String[] arguments) {
        String event = arguments[0];
        work(1);
        Region.countEvents(event);
        Region.connect();
        Region.defineWallOnly("light");
        for (int i = 0; i < 3; i++) {
            try (Region outer = Region.begin(NAME);
                    Region inner = Region.begin("light")) {
                work(100);
                throw new ArithmeticException();
            } catch (ArithmeticException e) {
                work(7);
            }
        }
        System.out.println(Region.totals(NAME).calls() + " " + Region.totals(NAME).open());
        System.out.println(Region.threadTotals(NAME).counts().get(event).count().getAsLong());
        System.out.println(Region.totals(NAME).cpuNanos().isPresent());
        System.out.println(Region.totals("light").cpuNanos().isPresent());
        System.out.println(Region.names().indexOf(NAME) + " " + Region.unavailable(event));
        System.out.println(Region.totals("light").toString().replaceAll("ns=[1-9]\\d*", "ns"));

        Counters counters = Counters.open(event + ",cs", Counters.Option.DISABLED);
        try (counters) {
            Value before = counters.read().get(event);
            work(5);
            counters.enable();
            work(1000);
            counters.disable();
            work(5);
            System.out.println(counters.read().get(event).since(before));
            System.out.println(counters.names().size() + " " + counters.unavailable("cs"));
        }
        counters.close();
        refused(counters::read);
        refused(() -> Counters.open("cylces"));
        refused(() -> Region.begin("a\0b"));
        refused(() -> Region.begin("\ud83d"));
        try (Region region = Region.begin("light")) {
            refused(() -> CompletableFuture.runAsync(region::close).join());
        }
    }
}
