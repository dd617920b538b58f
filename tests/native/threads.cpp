// The hooks from C++, on threads that Rust did not start.

#include <memledger.h>
#include <thread>
#include <vector>

static void work(uint64_t thread) {
    const memledger_domain gpu = memledger_domain_new("gpu", MEMLEDGER_DEVICE, 0);
    for (uint64_t n = 0; n < 1000; n++) {
        memledger_alloc(gpu, thread << 32 | n, 8, nullptr);
        if (n > 0) memledger_free(gpu, thread << 32 | n);
    }
}

extern "C" void use_from_threads() {
    std::vector<std::thread> threads;
    for (uint64_t thread = 0; thread < 4; thread++) threads.emplace_back(work, thread);
    for (auto &thread : threads) thread.join();
}
