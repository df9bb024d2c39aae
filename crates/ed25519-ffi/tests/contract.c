/* Checks, from C, what the header promises. Its two arguments are 1 if the CPU has
 * AVX-512 IFMA and AVX2. */

#include <assert.h>
#include <fenv.h>
#include <pthread.h>
#include <string.h>

#include "sigverify.h"

/* More than two of the library's batches, and no multiple of its lanes. */
#define COUNT 150

static const uint8_t MESSAGE[] = "pay 1";
static const uint8_t KEY[] =
    "\xbf\x51\x24\x69\xe7\xf9\xb7\x66\xbf\x5c\x75\xe4\x7e\x84\xfd\xa3"
    "\xec\x88\x7b\xd2\x4d\x79\xb9\x16\x5c\x19\xe0\x1a\x88\xfe\x5f\x72";
static const uint8_t OF_MESSAGE[] =
    "\xa9\xa4\xb6\x1b\x52\xdb\x16\x42\x53\x14\x7e\x0c\x5b\xd2\x08\x52"
    "\xd7\xab\x47\x63\xe9\x96\xd0\x11\x7f\xeb\xcc\xbc\x7a\x1a\xbb\x56"
    "\xdd\xf4\xea\x7a\xa2\x4b\xb9\x91\xfc\x7b\x80\x93\xb9\x48\xd6\x0b"
    "\x18\x91\x60\xf1\x74\x9a\xef\x18\xc5\x0e\x4d\x68\xa2\xcd\x62\x0e";
static const uint8_t OF_NOTHING[] =
    "\xea\x18\x94\x9e\x73\xbe\x86\xcf\x0c\x7d\xe5\xe6\x88\xc7\x82\x68"
    "\x9b\x72\xc4\x97\x41\xba\xed\x79\x7e\xe1\xa1\x28\xd7\xcf\x1b\x57"
    "\xf5\x7e\x99\xcd\xb9\x80\xcb\x7b\x4d\x02\xaf\x04\xc9\x66\x8b\x11"
    "\xde\x5f\x4d\xfc\x43\x39\x4e\xaa\x66\xfd\xd7\x2f\x08\x23\x38\x04";
/* Its R is off by a point of order 2, which only the cofactored rule forgives. */
static const uint8_t COFACTORED[] =
    "\xa7\xa5\xfd\xd5\x4e\x60\xc8\x2c\xa7\x9b\x76\x51\xf7\x7f\x74\xdc"
    "\x2c\x67\xbb\x02\xcd\xe8\xca\x29\xa8\xc3\xf7\x64\xed\xdf\xd2\x65"
    "\x20\x95\x69\xd8\x1f\x38\x02\xc4\xba\x9e\x61\xda\x4e\xc1\xd8\x5a"
    "\xd2\x6a\xf4\x1b\x9d\x53\xa2\x61\x43\x8c\xe5\x3b\x2a\xf0\x28\x02";
static const sigverify_item VALID = {KEY, OF_MESSAGE, MESSAGE, 5};

static uint8_t verdicts[COUNT + 1];

/* The verdicts, filled with what is neither 0 nor 1. */
static uint8_t *stale(void) { return memset(verdicts, 0xaa, sizeof verdicts); }

static sigverify_verifier *made(uint32_t rule, uint32_t backend, size_t memory) {
    sigverify_config config = {rule, backend, memory};
    sigverify_verifier *verifier = NULL;
    assert(sigverify_new(&config, &verifier) == SIGVERIFY_OK);
    return verifier;
}

static int refusal(uint32_t rule, uint32_t backend, size_t memory) {
    sigverify_config config = {rule, backend, memory};
    sigverify_verifier *verifier = (sigverify_verifier *)&config;
    int status = sigverify_new(&config, &verifier);
    assert(verifier == NULL);
    return status;
}

static uint8_t verdict_on(sigverify_verifier *verifier, sigverify_item item) {
    assert(sigverify_verify(verifier, &item, 1, stale()) == SIGVERIFY_OK);
    return verdicts[0];
}

static void settings_take_effect(uint32_t backend) {
    sigverify_verifier *strict = made(SIGVERIFY_RULE_STRICT, backend, 0);
    sigverify_verifier *simd0376 = made(SIGVERIFY_RULE_SIMD0376, backend, 1 << 20);
    sigverify_item cofactored = {KEY, COFACTORED, MESSAGE, 5};
    assert(verdict_on(strict, VALID) == 1 && verdict_on(strict, cofactored) == 0);
    assert(verdict_on(simd0376, VALID) == 1 && verdict_on(simd0376, cofactored) == 1);

    size_t loaded = 9;
    assert(sigverify_preload(strict, KEY, 1, &loaded) == SIGVERIFY_OK && loaded == 0);
    assert(sigverify_preload(simd0376, KEY, 1, &loaded) == SIGVERIFY_OK && loaded == 1);
    sigverify_free(strict);
    sigverify_free(simd0376);
}

static void bad_settings_are_refused(void) {
    assert(refusal(2, SIGVERIFY_BACKEND_AUTO, 0) == SIGVERIFY_ERROR_VALUE);
    assert(refusal(SIGVERIFY_RULE_STRICT, 4, 0) == SIGVERIFY_ERROR_VALUE);
    assert(refusal(0, 0, SIZE_MAX) == SIGVERIFY_ERROR_MEMORY);
    assert(refusal(0, 0, SIZE_MAX / 4) == SIGVERIFY_ERROR_MEMORY);
    assert(sigverify_new(NULL, NULL) == SIGVERIFY_ERROR_NULL);
}

static void check_every_seventh_is_invalid(void) {
    for (int i = 0; i < COUNT; i++) assert(verdicts[i] == (i % 7 != 0));
    assert(verdicts[COUNT] == 0xaa);
}

static void each_item_gets_its_own_verdict(sigverify_verifier *verifier) {
    static uint8_t keys[COUNT * 32], signatures[COUNT * 64];
    sigverify_item items[COUNT];
    for (int i = 0; i < COUNT; i++) {
        items[i] = VALID;
        items[i].public_key = memcpy(keys + 32 * i, KEY, 32);
        items[i].signature = memcpy(signatures + 64 * i, OF_MESSAGE, 64);
        if (i % 7 == 0) *(i % 2 ? keys + 32 * i : signatures + 64 * i) ^= 1;
    }
    assert(sigverify_verify(verifier, items, COUNT, stale()) == SIGVERIFY_OK);
    check_every_seventh_is_invalid();
    assert(sigverify_verify_signers(verifier, MESSAGE, 5, keys, signatures, COUNT, stale()) == 0);
    check_every_seventh_is_invalid();

    /* An error in the last item takes back the verdicts before it. */
    items[COUNT - 1].signature = NULL;
    assert(sigverify_verify(verifier, items, COUNT, stale()) == SIGVERIFY_ERROR_NULL);
    for (int i = 0; i < COUNT; i++) assert(verdicts[i] == 0);
}

static void empty_arrays_may_be_null(sigverify_verifier *verifier) {
    assert(verdict_on(verifier, (sigverify_item){KEY, OF_NOTHING, NULL, 0}) == 1);
    assert(sigverify_verify(verifier, NULL, 0, NULL) == SIGVERIFY_OK);
    assert(sigverify_verify_signers(verifier, NULL, 0, NULL, NULL, 0, NULL) == SIGVERIFY_OK);
    assert(sigverify_preload(verifier, NULL, 0, NULL) == SIGVERIFY_OK);
    sigverify_free(NULL);
}

#define REFUSED(error, call) assert(call == SIGVERIFY_ERROR_##error && verdicts[0] == 0)

static void bad_arguments_are_refused(sigverify_verifier *v) {
    REFUSED(NULL, sigverify_verify(NULL, &VALID, 1, stale()));
    REFUSED(NULL, sigverify_verify(v, NULL, 1, stale()));
    REFUSED(NULL, sigverify_verify(v, &((sigverify_item){NULL, OF_MESSAGE, MESSAGE, 5}), 1, stale()));
    REFUSED(NULL, sigverify_verify(v, &((sigverify_item){KEY, OF_NOTHING, NULL, 5}), 1, stale()));
    REFUSED(NULL, sigverify_verify_signers(NULL, MESSAGE, 5, KEY, OF_MESSAGE, 1, stale()));
    REFUSED(NULL, sigverify_verify_signers(v, NULL, 5, KEY, OF_MESSAGE, 1, stale()));
    REFUSED(NULL, sigverify_verify_signers(v, MESSAGE, 5, NULL, OF_MESSAGE, 1, stale()));
    REFUSED(NULL, sigverify_verify_signers(v, MESSAGE, 5, KEY, NULL, 1, stale()));
    REFUSED(VALUE, sigverify_verify_signers(v, MESSAGE, SIZE_MAX, KEY, OF_MESSAGE, 1, stale()));
    assert(sigverify_verify(v, &VALID, 1, NULL) == SIGVERIFY_ERROR_NULL);
    assert(sigverify_verify(v, &VALID, SIZE_MAX, stale()) == SIGVERIFY_ERROR_VALUE);
    assert(sigverify_preload(NULL, KEY, 1, NULL) == SIGVERIFY_ERROR_NULL);
    assert(sigverify_preload(v, NULL, 1, NULL) == SIGVERIFY_ERROR_NULL);
    assert(sigverify_preload(v, KEY, SIZE_MAX, NULL) == SIGVERIFY_ERROR_VALUE);
    assert(verdict_on(v, VALID) == 1);
}

static void *one_call_needs_no_verifier(void *unused) {
    assert(sigverify_is_valid(KEY, OF_MESSAGE, MESSAGE, 5));
    assert(sigverify_is_valid(KEY, OF_NOTHING, NULL, 0));
    assert(!sigverify_is_valid(KEY, OF_MESSAGE, MESSAGE, 4));
    assert(!sigverify_is_valid(KEY, COFACTORED, MESSAGE, 5));
    assert(!sigverify_is_valid(NULL, OF_MESSAGE, MESSAGE, 5));
    assert(!sigverify_is_valid(KEY, NULL, MESSAGE, 5));
    assert(!sigverify_is_valid(KEY, OF_NOTHING, NULL, 5));
    assert(!sigverify_is_valid(KEY, OF_MESSAGE, MESSAGE, SIZE_MAX));
    return unused;
}

/* These are the process's first calls, so the threads race to build the shared table. Their
 * stacks are as small as musl's. */
static void one_call_works_on_any_thread(void) {
    pthread_t threads[8];
    pthread_attr_t attributes;
    assert(pthread_attr_init(&attributes) == 0);
    assert(pthread_attr_setstacksize(&attributes, 128 << 10) == 0);
    for (int i = 0; i < 8; i++) {
        assert(pthread_create(&threads[i], &attributes, one_call_needs_no_verifier, NULL) == 0);
    }
    for (int i = 0; i < 8; i++) assert(pthread_join(threads[i], NULL) == 0);
}

static void statuses_have_texts(void) {
    assert(strstr(sigverify_status_text(SIGVERIFY_ERROR_NULL), "NULL"));
    assert(strstr(sigverify_status_text(SIGVERIFY_ERROR_VALUE), "rule"));
    assert(strstr(sigverify_status_text(SIGVERIFY_ERROR_UNSUPPORTED), "AVX-512"));
    assert(strstr(sigverify_status_text(SIGVERIFY_ERROR_MEMORY), "memory"));
    assert(strstr(sigverify_status_text(SIGVERIFY_ERROR_INTERNAL), "bug"));
    assert(strstr(sigverify_status_text(-1), "unknown status"));
    assert(strstr(sigverify_status_text(6), "unknown status"));
}

int main(int argc, char **argv) {
    assert(argc == 3);
    settings_take_effect(SIGVERIFY_BACKEND_PORTABLE);
    const uint32_t optional[] = {SIGVERIFY_BACKEND_AVX512, SIGVERIFY_BACKEND_AVX2};
    for (int i = 0; i < 2; i++) {
        if (strcmp(argv[1 + i], "1") == 0) {
            settings_take_effect(optional[i]);
        } else {
            assert(refusal(0, optional[i], 0) == SIGVERIFY_ERROR_UNSUPPORTED);
        }
    }
    bad_settings_are_refused();
    statuses_have_texts();

    assert(fesetround(FE_UPWARD) == 0);
    one_call_works_on_any_thread();
    sigverify_verifier *verifier;
    assert(sigverify_new(NULL, &verifier) == SIGVERIFY_OK);
    each_item_gets_its_own_verdict(verifier);
    empty_arrays_may_be_null(verifier);
    bad_arguments_are_refused(verifier);
    sigverify_free(verifier);
    assert(fegetround() == FE_UPWARD);
    return 0;
}
