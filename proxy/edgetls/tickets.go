package edgetls

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"sync"
	"time"
)

// These are the values that crypto/tls uses for its automatic ticket keys.
const (
	ticketKeyRotationInterval = 24 * time.Hour
	ticketKeyLifetime         = 7 * 24 * time.Hour
)

// TicketKey is a secret from which each listener derives a session ticket key. It may be sent to
// another generation, but must never be written to a disk or a log.
type TicketKey struct {
	Secret    []byte    `json:"secret"`
	CreatedAt time.Time `json:"made"`
}

type ticketKeyRing struct {
	mu          sync.Mutex
	keys        []TicketKey // newest first; the newest encrypts new tickets
	isInstalled bool
}

func (t *ticketKeyRing) setKeys(keys []TicketKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keys, t.isInstalled = keys, false
}

func (t *ticketKeyRing) getKeys() []TicketKey {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.keys
}

// rotate adds a new key if one is due, removes expired keys, and installs the keys on listeners.
func (t *ticketKeyRing) rotate(now time.Time, listeners []*Listener) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.keys) == 0 || now.Sub(t.keys[0].CreatedAt) >= ticketKeyRotationInterval {
		newKey := TicketKey{Secret: make([]byte, sha256.Size), CreatedAt: now}
		rand.Read(newKey.Secret)
		t.keys = slices.DeleteFunc(append([]TicketKey{newKey}, t.keys...), func(k TicketKey) bool { return now.Sub(k.CreatedAt) >= ticketKeyLifetime })
	} else if t.isInstalled {
		return
	}
	t.isInstalled = true
	for _, l := range listeners {
		var derived [][sha256.Size]byte
		for _, key := range t.keys {
			mac := hmac.New(sha256.New, key.Secret)
			mac.Write([]byte(l.clientAuthDigest))
			derived = append(derived, [sha256.Size]byte(mac.Sum(nil)))
		}
		l.tlsConfig.SetSessionTicketKeys(derived)
	}
}
