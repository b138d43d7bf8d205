/* bcryptprimitives.dll for a Wine that has none. Without it a Rust program exits 53 and says nothing. */

unsigned char SystemFunction036(void *buffer, unsigned long length); /* RtlGenRandom */

int ProcessPrng(void *buffer, unsigned long long length) {
    return SystemFunction036(buffer, (unsigned long)length);
}
