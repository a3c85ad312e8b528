package hpcd;

import java.net.URISyntaxException;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.nio.file.FileSystemNotFoundException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.CodeSource;

/**
 * The functions of jni.c. Text crosses as bytes of real UTF-8, since JNI's own kind spells
 * characters beyond U+FFFF in a way that nothing else reads.
 */
final class Native {
    private static final String LIBRARY = "hpcd_jni";

    static {
        Path beside = besideJar();
        if (beside != null && Files.exists(beside)) {
            System.load(beside.toString());
        } else {
            System.loadLibrary(LIBRARY);
        }
    }

    private Native() {}

    private static Path besideJar() {
        CodeSource source = Native.class.getProtectionDomain().getCodeSource();
        if (source == null || source.getLocation() == null) {
            return null;
        }
        try {
            return Path.of(source.getLocation().toURI())
                    .resolveSibling(System.mapLibraryName(LIBRARY));
        } catch (URISyntaxException | IllegalArgumentException | FileSystemNotFoundException e) {
            return null;
        }
    }

    /** With the zero that C wants at its end. */
    static byte[] encode(String text) {
        if (text.indexOf('\0') >= 0) {
            throw new IllegalArgumentException("a name cannot hold the character U+0000");
        }
        try {
            ByteBuffer encoded = StandardCharsets.UTF_8.newEncoder().encode(CharBuffer.wrap(text));
            byte[] bytes = new byte[encoded.remaining() + 1];
            encoded.get(bytes, 0, encoded.remaining());
            return bytes;
        } catch (CharacterCodingException e) {
            throw new IllegalArgumentException("a name cannot hold half of a surrogate pair", e);
        }
    }

    static String decode(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }

    static int check(int result) {
        if (result < 0) {
            throw new HpcdException(decode(lastError()), decode(lastErrorName()), -result);
        }
        return result;
    }

    static native byte[] lastError();

    static native byte[] lastErrorName();

    static native int open(byte[] events, int flags, long[] handle);

    static native void close(long handle);

    /** Null past the last event. */
    static native byte[] name(long handle, int index);

    static native byte[] unavailable(long handle, int index);

    static native int enable(long handle, boolean on);

    /** Fills in {@link Value#WORDS} words for each event. */
    static native int read(long handle, long[] words);

    static native long[] between(long[] beforeAndAfter);

    static native int define(byte[] name, int flags);

    static native int enter(int region);

    static native int leave(int region);

    static native int regionConnect();

    static native int regionEvents(byte[] events);

    static native byte[] regionEventName(int index);

    static native byte[] regionEventUnavailable(int index);

    static native byte[] regionName(int region);

    /** Fills in {@link Totals#WORDS} words. */
    static native int regionRead(byte[] name, boolean allThreads, long[] words);
}
