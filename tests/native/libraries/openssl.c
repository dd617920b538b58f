#include <openssl/evp.h>
#include <openssl/ssl.h>

#include "work.h"

void work(bool leaks) {
  SSL_CTX *context = SSL_CTX_new(TLS_method());
  for (int round = 0; round < 20; round++) {
    SSL_free(SSL_new(context));
    EVP_PKEY_free(EVP_PKEY_Q_keygen(0, 0, "EC", "P-256"));
    BIGNUM *number = BN_new();
    assert(BN_rand(number, 4096, 0, 0));
    if (!leaks || round % 5) BN_free(number);
  }
  SSL_CTX_free(context);
}
