/* Built twice with another FRAME_BYTES: the same addresses, and other rules for unwinding. */

void call(void (*callback)(void)) {
    volatile char frame[FRAME_BYTES];
    frame[0] = 0;
    callback();
    frame[0] = frame[0] + 1;
}
