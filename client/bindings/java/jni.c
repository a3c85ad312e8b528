/* The native methods of hpcd/Native.java, which is their only caller and sizes every array. */
#include <jni.h>

#include "client/lib/hpcd.h"
#include "record/limits.h"
#include "util/macro.h"

#define VALUE_WORDS 5
#define TOTALS_HEAD 8

/* Java takes a value as its five words, the last being the bits of a double. */
_Static_assert(sizeof(struct hpcd_value) == VALUE_WORDS * sizeof(jlong), "see Value.java");
_Static_assert(HPCD_REGION_EVENTS_MAX == 8, "see Totals.java");

static struct hpcd_counters *counters_of(jlong handle)
{
    return (struct hpcd_counters *)(intptr_t)handle; /* NOLINT(performance-no-int-to-ptr) */
}

static jbyteArray bytes_of(JNIEnv *env, const char *text)
{
    jbyteArray bytes = text ? (*env)->NewByteArray(env, (jsize)strlen(text)) : NULL;
    if (bytes)
        (*env)->SetByteArrayRegion(env, bytes, 0, (jsize)strlen(text), (const jbyte *)text);
    return bytes;
}

/* With no memory it gives NULL, which libhpcd refuses. */
static char *text_of(JNIEnv *env, jbyteArray bytes)
{
    jsize size = (*env)->GetArrayLength(env, bytes);
    char *text = malloc((size_t)size);
    if (text)
        (*env)->GetByteArrayRegion(env, bytes, 0, size, (jbyte *)text);
    return text;
}

static jbyteArray last_error(JNIEnv *env, UNUSED jclass class)
{
    return bytes_of(env, hpcd_last_error());
}

static jbyteArray last_error_name(JNIEnv *env, UNUSED jclass class)
{
    return bytes_of(env, hpcd_last_error_name());
}

static jint counters_open(JNIEnv *env, UNUSED jclass class, jbyteArray events, jint flags,
                          jlongArray handle)
{
    AUTO_FREE char *text = text_of(env, events);
    struct hpcd_counters *counters = NULL;
    int r = hpcd_counters_open(text, (unsigned)flags, &counters);
    (*env)->SetLongArrayRegion(env, handle, 0, 1, &(jlong){(intptr_t)counters});
    return r;
}

static void counters_close(UNUSED JNIEnv *env, UNUSED jclass class, jlong handle)
{
    hpcd_counters_close(counters_of(handle));
}

static jbyteArray counters_name(JNIEnv *env, UNUSED jclass class, jlong handle, jint index)
{
    return bytes_of(env, hpcd_counters_name(counters_of(handle), (size_t)index));
}

static jbyteArray counters_unavailable(JNIEnv *env, UNUSED jclass class, jlong handle, jint index)
{
    return bytes_of(env, hpcd_counters_unavailable(counters_of(handle), (size_t)index));
}

static jint counters_enable(UNUSED JNIEnv *env, UNUSED jclass class, jlong handle, jboolean on)
{
    return (on ? hpcd_counters_enable : hpcd_counters_disable)(counters_of(handle));
}

static jint counters_read(JNIEnv *env, UNUSED jclass class, jlong handle, jlongArray words)
{
    struct hpcd_value values[EVENTS_MAX];
    int r = hpcd_counters_read(counters_of(handle), values, EVENTS_MAX);
    jsize n = (jsize)hpcd_counters_size(counters_of(handle));
    if (r >= 0)
        (*env)->SetLongArrayRegion(env, words, 0, n * VALUE_WORDS, (const jlong *)values);
    return r;
}

static jlongArray value_between(JNIEnv *env, UNUSED jclass class, jlongArray both)
{
    struct hpcd_value values[2];
    (*env)->GetLongArrayRegion(env, both, 0, 2 * VALUE_WORDS, (jlong *)values);
    struct hpcd_value between = hpcd_value_between(&values[0], &values[1]);
    jlongArray words = (*env)->NewLongArray(env, VALUE_WORDS);
    if (words)
        (*env)->SetLongArrayRegion(env, words, 0, VALUE_WORDS, (const jlong *)&between);
    return words;
}

static jint region_define(JNIEnv *env, UNUSED jclass class, jbyteArray name, jint flags)
{
    AUTO_FREE char *text = text_of(env, name);
    return hpcd_region_define(text, (unsigned)flags);
}

static jint region_enter(UNUSED JNIEnv *env, UNUSED jclass class, jint region)
{
    return hpcd_region_enter(region);
}

static jint region_leave(UNUSED JNIEnv *env, UNUSED jclass class, jint region)
{
    return hpcd_region_leave(region);
}

static jint region_connect(UNUSED JNIEnv *env, UNUSED jclass class)
{
    return hpcd_region_connect();
}

static jint region_events(JNIEnv *env, UNUSED jclass class, jbyteArray events)
{
    AUTO_FREE char *text = text_of(env, events);
    return hpcd_region_events(text);
}

static jbyteArray region_event_name(JNIEnv *env, UNUSED jclass class, jint index)
{
    return bytes_of(env, hpcd_region_event_name((size_t)index));
}

static jbyteArray region_event_unavailable(JNIEnv *env, UNUSED jclass class, jint index)
{
    return bytes_of(env, hpcd_region_event_unavailable((size_t)index));
}

static jbyteArray region_name(JNIEnv *env, UNUSED jclass class, jint region)
{
    return bytes_of(env, hpcd_region_name(region));
}

static jint region_read(JNIEnv *env, UNUSED jclass class, jbyteArray name, jboolean all_threads,
                        jlongArray words)
{
    AUTO_FREE char *text = text_of(env, name);
    struct hpcd_region_totals totals;
    int r = hpcd_region_read(text, all_threads ? HPCD_ALL_THREADS : HPCD_THIS_THREAD, &totals);
    if (r < 0)
        return r;
    uint64_t head[TOTALS_HEAD] = {totals.calls,   totals.open,       totals.wall_ns,
                                  totals.cpu_ns,  totals.has_cpu,    totals.n_events,
                                  totals.threads, totals.max_wall_ns};
    (*env)->SetLongArrayRegion(env, words, 0, TOTALS_HEAD, (const jlong *)head);
    (*env)->SetLongArrayRegion(env, words, TOTALS_HEAD, (jsize)totals.n_events * VALUE_WORDS,
                               (const jlong *)totals.counts);
    return r;
}

JNIEXPORT jint JNI_OnLoad(JavaVM *vm, UNUSED void *reserved)
{
    static const JNINativeMethod methods[] = {
        {"lastError", "()[B", last_error},
        {"lastErrorName", "()[B", last_error_name},
        {"open", "([BI[J)I", counters_open},
        {"close", "(J)V", counters_close},
        {"name", "(JI)[B", counters_name},
        {"unavailable", "(JI)[B", counters_unavailable},
        {"enable", "(JZ)I", counters_enable},
        {"read", "(J[J)I", counters_read},
        {"between", "([J)[J", value_between},
        {"define", "([BI)I", region_define},
        {"enter", "(I)I", region_enter},
        {"leave", "(I)I", region_leave},
        {"regionConnect", "()I", region_connect},
        {"regionEvents", "([B)I", region_events},
        {"regionEventName", "(I)[B", region_event_name},
        {"regionEventUnavailable", "(I)[B", region_event_unavailable},
        {"regionName", "(I)[B", region_name},
        {"regionRead", "([BZ[J)I", region_read},
    };
    JNIEnv *env;
    if ((*vm)->GetEnv(vm, (void **)&env, JNI_VERSION_1_8) != JNI_OK)
        return JNI_ERR;
    jclass class = (*env)->FindClass(env, "hpcd/Native");
    return class && (*env)->RegisterNatives(env, class, methods, ARRAY_SIZE(methods)) == JNI_OK
               ? JNI_VERSION_1_8
               : JNI_ERR;
}
