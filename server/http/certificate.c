#include "server/http/certificate.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct certificate {
	unsigned references;
	gnutls_certificate_credentials_t credentials;
};

/* GnuTLS would say only "Error while reading file". */
static int check_readable(const char *path, char error[ERROR_BYTES])
{
	return access(path, R_OK) < 0 ? explain(error, -errno, "cannot read %s: %s", path, strerror(errno)) : 0;
}

int certificate_load(const char *chain_file, const char *key_file, struct certificate **ret_certificate,
		     char error[ERROR_BYTES])
{
	if (check_readable(chain_file, error) < 0 || check_readable(key_file, error) < 0)
		return -EINVAL;
	struct certificate *certificate = calloc(1, sizeof *certificate);
	if (!certificate || gnutls_certificate_allocate_credentials(&certificate->credentials) < 0) {
		free(certificate);
		return explain(error, -ENOMEM, "out of memory");
	}
	certificate->references = 1;
	int r = gnutls_certificate_set_x509_key_file(certificate->credentials, chain_file, key_file,
						     GNUTLS_X509_FMT_PEM);
	if (r < 0) {
		certificate_release(certificate);
		return explain(error, -EINVAL, "%s and %s are not a PEM certificate and its unencrypted key: %s",
			       chain_file, key_file, gnutls_strerror(r));
	}
	*ret_certificate = certificate;
	return 0;
}

struct certificate *certificate_attach(struct certificate *certificate, gnutls_session_t session)
{
	if (gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, certificate->credentials) < 0)
		return NULL;
	certificate->references++;
	return certificate;
}

void certificate_release(struct certificate *certificate)
{
	if (!certificate || --certificate->references)
		return;
	gnutls_certificate_free_credentials(certificate->credentials);
	free(certificate);
}
