#!/usr/bin/env bash
# Write ca.pem, cert.pem and key.pem, valid for a year, to a new private folder.
# Whoever holds key.pem can run code on the cluster.
#
#     make-certificates.sh FOLDER
set -euo pipefail
umask 077
mkdir "${1:?Give the folder to create.}"
cd "$1"

new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
openssl req -x509 "${new_key[@]}" -days 365 -subj /CN=dlong-authority -keyout ca.key -out ca.pem \
    -addext keyUsage=critical,keyCertSign 2> /dev/null
openssl req "${new_key[@]}" -subj /CN=dlong -keyout key.pem 2> /dev/null |
    openssl x509 -req -CA ca.pem -CAkey ca.key -set_serial 1 -days 365 -out cert.pem \
        -extfile <(echo authorityKeyIdentifier=keyid; echo extendedKeyUsage=serverAuth,clientAuth) \
        2> /dev/null
# Without the authority's key, nobody can issue another certificate.
rm ca.key
