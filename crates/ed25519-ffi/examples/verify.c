/* Verifies one signature, a batch, and then two signers of one message. */

#include <stdio.h>
#include <stdlib.h>

#include "sigverify.h"

/* Two keys, and their signatures of "pay 1". */
static const uint8_t KEYS[] =
    "\xbf\x51\x24\x69\xe7\xf9\xb7\x66\xbf\x5c\x75\xe4\x7e\x84\xfd\xa3"
    "\xec\x88\x7b\xd2\x4d\x79\xb9\x16\x5c\x19\xe0\x1a\x88\xfe\x5f\x72"
    "\x0b\x33\x32\x51\x48\x32\x76\x41\x85\x6f\xde\x36\xd5\x6a\xaf\x2c"
    "\xb1\xe4\x95\x98\x24\xbb\x09\x16\x51\x71\x60\xd4\x02\x97\x3b\xc5";
static const uint8_t SIGNATURES[] =
    "\xa9\xa4\xb6\x1b\x52\xdb\x16\x42\x53\x14\x7e\x0c\x5b\xd2\x08\x52"
    "\xd7\xab\x47\x63\xe9\x96\xd0\x11\x7f\xeb\xcc\xbc\x7a\x1a\xbb\x56"
    "\xdd\xf4\xea\x7a\xa2\x4b\xb9\x91\xfc\x7b\x80\x93\xb9\x48\xd6\x0b"
    "\x18\x91\x60\xf1\x74\x9a\xef\x18\xc5\x0e\x4d\x68\xa2\xcd\x62\x0e"
    "\xcf\x2d\x35\x42\x8c\x1e\x32\x9d\xfb\xd5\xce\x3a\x6a\xaf\xd8\xcf"
    "\xfe\x31\xc6\xa0\x68\x54\x71\xf5\x9f\x5c\xdd\xec\x07\x25\x48\xba"
    "\xca\x1b\x9d\xf4\xb1\x34\xa1\xed\x61\xb7\xca\xe4\x1c\xfe\xb9\xf8"
    "\x15\x09\xb7\xb3\xc6\xdc\x2a\xf2\xc9\x67\x11\xf5\xfb\x82\xe2\x07";

static void check(int status) {
    if (status != SIGVERIFY_OK) {
        fprintf(stderr, "sigverify: %s\n", sigverify_status_text(status));
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    const uint8_t *signed_message = (const uint8_t *)"pay 1";
    const uint8_t *altered_message = (const uint8_t *)"pay 9";
    uint8_t verdicts[2];

    printf("alone: %d\n", sigverify_is_valid(KEYS, SIGNATURES, signed_message, 5));

    sigverify_config config = sigverify_default_config();
    config.hot_key_memory = 8 << 20;
    sigverify_verifier *verifier;
    check(sigverify_new(&config, &verifier));

    /* Optional: a verifier also finds the busy keys by itself. */
    size_t loaded;
    check(sigverify_preload(verifier, KEYS, 1, &loaded));
    printf("preloaded: %zu\n", loaded);

    const sigverify_item items[2] = {
        {KEYS, SIGNATURES, signed_message, 5},
        {KEYS, SIGNATURES, altered_message, 5},
    };
    check(sigverify_verify(verifier, items, 2, verdicts));
    printf("signed: %d, altered: %d\n", verdicts[0], verdicts[1]);

    check(sigverify_verify_signers(verifier, signed_message, 5, KEYS, SIGNATURES, 2, verdicts));
    printf("first signer: %d, second signer: %d\n", verdicts[0], verdicts[1]);

    sigverify_free(verifier);
    return EXIT_SUCCESS;
}
