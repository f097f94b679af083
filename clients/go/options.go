package redislock

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"
)

type settings struct {
	prefix, label                          string
	timeout, lease, wait, minHold, maxHold time.Duration
	hasWait                                bool
	mode                                   []any // Empty for an exclusive hold.
	replicas                               int
	logger                                 *slog.Logger
	err                                    error
}

// A ClientOption is an argument of [New]. Every [Option] is one.
type ClientOption interface{ apply(*settings) }

// An Option sets how a lock is taken.
type Option func(*settings)

type clientOption func(*settings)

func (o Option) apply(s *settings)       { o(s) }
func (o clientOption) apply(s *settings) { o(s) }

// Timeout sets how long the server has to answer a command. The default is 2 s.
func Timeout(d time.Duration) ClientOption {
	return clientOption(func(s *settings) { s.timeout = s.atLeast("Timeout", d, time.Millisecond) })
}

// Prefix is put before the key of every lock.
func Prefix(prefix string) ClientOption { return clientOption(func(s *settings) { s.prefix = prefix }) }

// Logger gets the warnings, in place of [slog.Default].
func Logger(logger *slog.Logger) ClientOption {
	return clientOption(func(s *settings) { s.logger = logger })
}

// A shorter lease would be used up by the margin for clock drift and one round trip.
const shortestLease = 10 * time.Millisecond

// Lease sets how long the lock outlives a holder that has died. The default is 30 s.
func Lease(d time.Duration) Option {
	return func(s *settings) { s.lease = s.atLeast("Lease", d, shortestLease) }
}

// Wait limits the wait, but not the work. It ends in [ErrBusy]. With 0 or less, the lock is only tried.
func Wait(d time.Duration) Option { return func(s *settings) { s.wait, s.hasWait = max(d, 0), true } }

// Shared takes the lock as a reader, beside any other readers.
func Shared() Option { return func(s *settings) { s.mode = []any{"SHARED"} } }

// Limit takes the lock as one of at most n holders, who must all name the same n.
func Limit(n int) Option { return func(s *settings) { s.mode = []any{"SHARED", "LIMIT", n} } }

// Permits takes weight units of a semaphore that has total units.
func Permits(weight, total int) Option {
	return func(s *settings) { s.mode = []any{"PERMITS", weight, "OF", total} }
}

// MinHold keeps the lock closed until d after its grant, even if it is released sooner.
func MinHold(d time.Duration) Option {
	return func(s *settings) { s.minHold = s.atLeast("MinHold", d, 0) }
}

// MaxHold ends the hold d after its grant, as a loss.
func MaxHold(d time.Duration) Option {
	return func(s *settings) { s.maxHold = s.atLeast("MaxHold", d, shortestLease) }
}

// Replicas makes each grant and renewal need at least n replicas. The default, 0, leaves that to the server.
func Replicas(n int) Option { return func(s *settings) { s.replicas = n } }

// Label starts the owner's token, which LOCK.INFO shows.
func Label(label string) Option { return func(s *settings) { s.label = label + ":" } }

func (s *settings) atLeast(name string, d, least time.Duration) time.Duration {
	if d < least {
		s.err = fmt.Errorf("%s must be at least %v, not %v", name, least, d)
	}
	return d
}

// adjust turns the defaults into the settings of one call.
func (s *settings) adjust(options []Option) {
	for _, option := range options {
		option(s)
	}
	if s.maxHold > 0 {
		s.lease = min(s.lease, s.maxHold)
		s.atLeast("MaxHold, with this MinHold,", s.maxHold, s.minHold)
	}
}

func (s *settings) warn(message, key string, cause error) {
	cmp.Or(s.logger, slog.Default()).Warn("redislock: "+message, "key", key, "cause", cause)
}

// millis rounds up, so that the server never counts less than the library does.
func millis(d time.Duration) int64 { return (d - 1).Milliseconds() + min(int64(d), 1) }
