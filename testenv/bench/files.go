package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
)

// The files that all programs of a run share.
const (
	certFile = "cert.pem"
	keyFile  = certFile + ".key" // HAProxy derives this name from the certificate's
)

const (
	hugeSize = 8 * mib // exceeds the socket buffers between a proxy and its client
	textSize = 16 * kib
)

// writeBodies creates the files that conf/origin.conf serves.
func (b *bench) writeBodies() (err error) {
	for name, content := range map[string][]byte{"large": make([]byte, mib), "huge": make([]byte, hugeSize), "text": buildHTML(textSize)} {
		err = errors.Join(err, os.WriteFile(filepath.Join(b.dir, name), content, 0o600))
	}
	return err
}

// buildHTML returns a product list that is the same in every run. Its random values keep it from
// compressing far better than a real page.
func buildHTML(size int) (html []byte) {
	random := rand.New(rand.NewPCG(1, 1))
	for len(html) < size {
		html = fmt.Appendf(html, `<li class="product"><a href="%s/%d"><img src="/images/%012x.jpg" alt="" loading="lazy"></a><span class="price">%.2f</span></li>`+"\n",
			prefixes[random.IntN(len(prefixes))], random.IntN(100000), random.Int64N(1<<48), 200*random.Float64())
	}
	return html[:size]
}

// writeCertificate creates the certificate that every proxy presents.
func (b *bench) writeCertificate() error {
	output, err := exec.Command("openssl", "req", "-x509", "-nodes", "-days", "2",
		"-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
		"-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1",
		"-out", filepath.Join(b.dir, certFile), "-keyout", filepath.Join(b.dir, keyFile)).CombinedOutput()
	if err != nil {
		return fmt.Errorf("openssl: %w: %s", err, output)
	}
	return nil
}
