/* Ed25519 verification with a Solana validator's verdicts.
 *
 * `pkg-config --cflags --libs sigverify` gives the flags to compile and link with.
 *
 * A function's status says whether the call worked, NOT whether a signature is
 * valid: that is in the verdicts. A pointer to an array may be NULL if the array
 * is empty. No pointer is kept after a call, and outputs must not overlap inputs.
 * The caller's floating-point mode changes no verdict, and is left as it was.
 */
#ifndef SIGVERIFY_H
#define SIGVERIFY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Whether the signature is valid under the rule that validators apply. Any thread
 * may call this, with nothing to set up or keep. It returns no status: a NULL that
 * is not allowed, or an impossible length, gives false. It allocates its working
 * space, and the process aborts if that fails. The first call keeps 32 KiB for good. */
bool sigverify_is_valid(const uint8_t *public_key /* 32 bytes */,
                        const uint8_t *signature /* 64 bytes */, const uint8_t *message,
                        size_t message_len);

/* The rest is for many signatures, which a verifier checks several times faster. */

/* Statuses. */
#define SIGVERIFY_OK 0
#define SIGVERIFY_ERROR_NULL 1        /* a pointer that is needed is NULL */
#define SIGVERIFY_ERROR_VALUE 2       /* an unknown rule or backend, or an impossible length */
#define SIGVERIFY_ERROR_UNSUPPORTED 3 /* this CPU cannot run the chosen backend */
#define SIGVERIFY_ERROR_MEMORY 4      /* the system refuses that much memory */
#define SIGVERIFY_ERROR_INTERNAL 5    /* a bug in the library; free the verifier */

#define SIGVERIFY_RULE_STRICT 0   /* what validators apply today */
#define SIGVERIFY_RULE_SIMD0376 1 /* the cofactored rule that SIMD-0376 proposes */

#define SIGVERIFY_BACKEND_AUTO 0     /* the fastest that this CPU can run */
#define SIGVERIFY_BACKEND_AVX512 1   /* eight signatures at a time; needs AVX-512 IFMA */
#define SIGVERIFY_BACKEND_PORTABLE 2 /* any CPU */
#define SIGVERIFY_BACKEND_AVX2 3     /* four signatures at a time; needs AVX2, FMA and BMI2 */

/* One thread at a time may use a verifier. Give each its own, and keep it: it
 * learns which keys sign often, and verifies those several times faster. */
typedef struct sigverify_verifier sigverify_verifier;

typedef struct sigverify_config {
    uint32_t rule;
    uint32_t backend;
    size_t hot_key_memory; /* the key cache's limit in bytes; 0 turns it off */
} sigverify_config;

typedef struct sigverify_item {
    const uint8_t *public_key; /* 32 bytes */
    const uint8_t *signature;  /* 64 bytes */
    const uint8_t *message;
    size_t message_len;
} sigverify_item;

/* The strict rule, the best backend, and room for 4,096 hot keys. */
sigverify_config sigverify_default_config(void);

/* Sets *verifier to a new verifier, or to NULL on an error. A NULL config means
 * the default. A verifier allocates nothing after this. */
int sigverify_new(const sigverify_config *config, sigverify_verifier **verifier);

/* Does nothing with NULL. */
void sigverify_free(sigverify_verifier *verifier);

/* Sets verdicts[i] to 1 if items[i] is valid, and to 0 if not. Any count will do;
 * 64 or more are fastest. After an error no verdict is 1, unless the count itself
 * was impossible: then none is written. */
int sigverify_verify(sigverify_verifier *verifier, const sigverify_item *items, size_t count,
                     uint8_t *verdicts);

/* The same for several signers of one message, as in a transaction. public_keys
 * holds count * 32 bytes, and signatures count * 64. */
int sigverify_verify_signers(sigverify_verifier *verifier, const uint8_t *message,
                             size_t message_len, const uint8_t *public_keys,
                             const uint8_t *signatures, size_t count, uint8_t *verdicts);

/* Builds tables for count keys of 32 bytes, in order, while the cache has room.
 * Unless loaded is NULL, *loaded becomes the number of them that now have one. */
int sigverify_preload(sigverify_verifier *verifier, const uint8_t *public_keys, size_t count,
                      size_t *loaded);

/* What a status means, as a static string. Never NULL. */
const char *sigverify_status_text(int status);

#ifdef __cplusplus
}
#endif

#endif
