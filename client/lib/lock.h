/* One lock for what the library keeps between calls, and for libpfm4. A fork waits for it, so that
 * a child never finds it held. Take no other of the library's locks while you hold it. */
#pragma once

/* The thread cannot be cancelled until it passes the result to library_unlock(). */
int library_lock(void);
void library_unlock(int cancel_state);
