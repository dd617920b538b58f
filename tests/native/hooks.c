/* Calls every function of memledger.h. tests/integrations/capi.rs checks the figures. */

#include <assert.h>
#include <memledger.h>
#include <stddef.h>

void use_every_hook(void) {
    memledger_domain gpu = memledger_domain_new("gpu", MEMLEDGER_DEVICE, 2);
    assert(gpu != MEMLEDGER_NO_DOMAIN && gpu == memledger_domain_new("gpu", MEMLEDGER_DEVICE, 2));
    memledger_alloc(gpu, 1, 100, "weights");
    memledger_alloc(gpu, UINT64_MAX, 5000000000, NULL);
    memledger_free(gpu, UINT64_MAX);
    memledger_resize(gpu, 1, 300);
    memledger_flag(gpu, 1, MEMLEDGER_PERMANENT | MEMLEDGER_ESTIMATED);
    memledger_alloc(gpu, 2, 20, NULL);
    memledger_flag(gpu, 2, MEMLEDGER_PENDING);

    memledger_domain pool = memledger_pool(gpu, "cache");
    memledger_reserve(pool, 4096, 1000);
    memledger_reserve(pool, 8192, 500);
    memledger_unreserve(pool, 8192);
    memledger_alloc_rounded(pool, 4096, 512, 400, "tile");
    memledger_set_gauges(gpu, 2000, MEMLEDGER_UNKNOWN, 2100);
    memledger_step();
    memledger_failed_will_retry(pool, 999, NULL);
    memledger_failed(pool, 700, "batch");

    memledger_alloc(memledger_domain_in_place("registered", MEMLEDGER_PINNED, 0), 1, 64, NULL);
    memledger_domain context = memledger_domain_new("context", MEMLEDGER_DEVICE, 0);
    memledger_alloc(context, 1, 64, NULL);
    memledger_release_all(context);
    memledger_free(context, 1);

    memledger_domain_new("host", MEMLEDGER_HOST, MEMLEDGER_NO_DEVICE);
    memledger_domain_new("pinned", MEMLEDGER_PINNED, MEMLEDGER_NO_DEVICE);
    memledger_domain_new("unified", MEMLEDGER_UNIFIED, MEMLEDGER_NO_DEVICE);
    memledger_domain_new("mapped", MEMLEDGER_MAPPED, MEMLEDGER_NO_DEVICE);
    memledger_domain_new("shared", MEMLEDGER_SHARED, MEMLEDGER_NO_DEVICE);
}

void give_bad_input(void) {
    memledger_domain unnamed = memledger_domain_new(NULL, 99, -7);
    memledger_domain latin1 = memledger_domain_new("caf\xe9", -1, 0);
    memledger_alloc(unnamed, 1, 10, "\xff\xfe");
    memledger_flag(unnamed, 1, ~7u);
    memledger_pool(latin1, NULL);

    const memledger_domain unknown[] = {MEMLEDGER_NO_DOMAIN, 77, 4096, 4097, UINT32_MAX};
    for (size_t i = 0; i < sizeof unknown / sizeof *unknown; i++) {
        assert(memledger_pool(unknown[i], "cache") == MEMLEDGER_NO_DOMAIN);
        memledger_alloc(unknown[i], 2, 1, NULL);
        memledger_alloc_rounded(unknown[i], 3, 1, 1, NULL);
        memledger_resize(unknown[i], 1, 1);
        memledger_flag(unknown[i], 1, MEMLEDGER_PERMANENT);
        memledger_free(unknown[i], 1);
        memledger_reserve(unknown[i], 1, 1);
        memledger_unreserve(unknown[i], 1);
        memledger_failed(unknown[i], 1, NULL);
        memledger_failed_will_retry(unknown[i], 1, NULL);
        memledger_set_gauges(unknown[i], 1, 1, 1);
        memledger_release_all(unknown[i]);
    }
}

static memledger_domain cache;

void keep_until_the_end(void) {
    cache = memledger_domain_new("cache", MEMLEDGER_DEVICE, 0);
    memledger_alloc(cache, 1, 100, NULL);
    memledger_alloc(cache, 2, 23, NULL);
}

__attribute__((destructor)) static void free_at_the_end(void) {
    if (cache) memledger_free(cache, 1);
}
