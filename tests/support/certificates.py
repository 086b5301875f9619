"""TLS certificates for tests."""

import subprocess


def self_signed(folder, name="allotd", valid_for="IP:127.0.0.1"):
    """The files of a new certificate and of its key."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name}"
    options = ["-addext", f"subjectAltName={valid_for}", "-out", cert, "-keyout", key]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    return cert, key
