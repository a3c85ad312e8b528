package hpcd;

/** A failure in libhpcd. Its message names the cause and the remedy. */
public final class HpcdException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final String name;
    private final int errno;

    HpcdException(String message, String name, int errno) {
        super(message);
        this.name = name;
        this.errno = errno;
    }

    /** Its kind, by the protocol's stable names, such as "bad-event". */
    public String name() {
        return name;
    }

    public int errno() {
        return errno;
    }
}
