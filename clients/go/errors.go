package redislock

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"
)

// These are wrapped, so test for them with [errors.Is].
var (
	ErrBusy        = errors.New("the lock is busy")
	ErrLost        = errors.New("the lock was lost")
	ErrReleased    = errors.New("the lock has been released")
	ErrDeadlock    = errors.New("the wait would never end")
	ErrUnavailable = errors.New("the server did not answer in time")
	ErrClosed      = errors.New("the Locks is closed")
)

var (
	errExpired   = errors.New("its lease ran out")
	errAbandoned = errors.New("its Hold was garbage collected without a Release")
)

func wrap(key string, err error) error { return fmt.Errorf("redislock: %q: %w", key, err) }

// because adds a cause, if there is one.
func because(err, cause error) error {
	if cause == nil {
		return err
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// code returns the first word of a server's error, or "" for any other.
func code(err error) string {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return ""
	}
	word, _, _ := strings.Cut(reply.Error(), " ")
	return word
}

// isLoss is for the reply to a holder's call. WRONGTYPE means that the key has been overwritten, which ends its holds.
func isLoss(err error) bool { return code(err) == "NOTHELD" || code(err) == "WRONGTYPE" }

// isCurable reports whether another try can succeed.
func isCurable(err error) bool {
	switch code(err) {
	case "TRYAGAIN", "READONLY", "UNBLOCKED", "MASTERDOWN", "CLUSTERDOWN", "MOVED", "ASK", "NOMAILBOX",
		"LOADING", "BUSY", "NOREPLICAS":
		return true
	case "":
		_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
		_, notTLS := errors.AsType[tls.RecordHeaderError](err)
		network, _ := errors.AsType[*net.OpError](err)
		refused := network != nil && network.Op == "remote error" // A TLS alert.
		return !badCertificate && !notTLS && !refused && !errors.Is(err, redis.ErrClosed) && err != ErrClosed
	}
	return redis.IsMaxClientsError(err)
}

// explain names the cause of an error that another try cannot cure.
func explain(err error) error {
	switch text := err.Error(); {
	case code(err) == "DEADLOCK":
		return because(ErrDeadlock, err)
	case strings.HasPrefix(text, "ERR unknown command"):
		return fmt.Errorf("the server has not loaded the lock module: %w", err)
	case strings.HasPrefix(text, "ERR unknown option") && strings.Contains(text, "MAILBOX"):
		return fmt.Errorf("this library needs module 0.3.0 or later: %w", err)
	case code(err) == "MOVED":
		return fmt.Errorf("a cluster needs a redis.ClusterClient: %w", err)
	}
	return err
}
