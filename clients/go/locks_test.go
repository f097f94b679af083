package redislock_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"math"
	"net"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"redislock"
)

func TestALossIsTheCauseOfTheContextAndJoinsTheWorksError(t *testing.T) {
	ctx, client, locks := setUp(t, redislock.Lease(3*time.Second))
	err := locks.Do(ctx, "k", func(ctx context.Context, hold *redislock.Hold) error {
		equal(t, client.Del(ctx, t.Name()+":k").Val(), 1)
		<-ctx.Done()
		is(t, context.Cause(ctx), redislock.ErrLost)
		is(t, hold.Err(), redislock.ErrLost)
		equal(t, hold.Remaining(), 0)
		return ctx.Err()
	})
	is(t, err, redislock.ErrLost)
	is(t, err, context.Canceled)
}

func TestAnOverwrittenKeyIsALossAtTheNextRenewal(t *testing.T) {
	ctx, client, locks := setUp(t, redislock.Lease(9*time.Second))
	defer client.Del(ctx, t.Name()+":k")
	hold := acquire(t, locks, "k")
	is(t, client.Set(ctx, t.Name()+":k", "", 0).Err(), nil)
	eventually(t, "it is lost", func() bool { return hold.Err() != nil })
	says(t, hold.Err(), "lost: WRONGTYPE")
}

type farConn struct{ net.Conn }

func (c farConn) Read(buffer []byte) (int, error) {
	defer time.Sleep(30 * time.Millisecond)
	return c.Conn.Read(buffer)
}

func TestALeaseThatCannotArriveInTimeEndsTheWait(t *testing.T) {
	t.Parallel()
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		return farConn{conn}, err
	}
	locks := open(t, connect(t, &redis.Options{Addr: addr, Dialer: dial}), redislock.Lease(20*time.Millisecond))
	_, err := locks.Acquire(patient(t), "k")
	is(t, err, redislock.ErrLost)
}

func TestCancellingTellsTheWorkAndKeepsItsLock(t *testing.T) {
	ctx, client, locks := setUp(t, redislock.Lease(3*time.Second))
	outer, cancel := context.WithCancel(ctx)
	defer cancel()
	is(t, locks.Do(outer, "k", func(inner context.Context, hold *redislock.Hold) error {
		cancel()
		is(t, inner.Err(), context.Canceled)
		firstEnd := time.Now().Add(hold.Remaining())
		eventually(t, "it is renewed", func() bool { return hold.Remaining() > time.Until(firstEnd)+time.Second/2 })
		return nil
	}), nil)
	equal(t, client.Exists(ctx, t.Name()+":k").Val(), 0)
}

func TestAHoldOutlivesTheContextOfItsWait(t *testing.T) {
	ctx, client, locks := setUp(t)
	wait, cancel := context.WithCancel(ctx)
	hold, err := locks.Acquire(wait, "k")
	cancel()
	is(t, err, nil)
	is(t, hold.Context().Err(), nil)
	for range 2 {
		is(t, hold.Release(wait), nil)
		equal(t, client.Exists(ctx, t.Name()+":k").Val(), 0)
	}
	is(t, context.Cause(hold.Context()), redislock.ErrReleased)
	is(t, hold.Call(ctx, "SET", t.Name(), "late").Err(), redislock.ErrReleased)
}

func TestHowAWaitEnds(t *testing.T) {
	ctx, client, locks := setUp(t)
	hold := acquire(t, locks, "k", redislock.Wait(math.MaxInt64))
	is(t, locks.Do(ctx, "k", nothing, redislock.Wait(time.Microsecond)), redislock.ErrBusy)
	is(t, locks.Do(ctx, "k", nothing, redislock.Wait(-time.Second)), redislock.ErrBusy)
	is(t, locks.Do(hold.Context(), "k", nothing), redislock.ErrDeadlock)
	short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	is(t, locks.Do(short, "k", nothing), context.DeadlineExceeded)
	is(t, locks.Do(short, "free", nothing), context.DeadlineExceeded)
	eventually(t, "no place is left", func() bool { return waiters(client, t.Name()+":k") == 0 })
}

func TestAPanicReleasesTheLock(t *testing.T) {
	ctx, client, locks := setUp(t)
	defer func() {
		equal(t, recover(), any("in the work"))
		equal(t, client.Exists(ctx, t.Name()+":k").Val(), 0)
	}()
	_ = locks.Do(ctx, "k", func(context.Context, *redislock.Hold) error { panic("in the work") })
}

func TestEachOfSeveralKeysHasItsFence(t *testing.T) {
	ctx, client, locks := setUp(t)
	is(t, locks.DoAll(ctx, []string{"b", "a"}, func(ctx context.Context, hold *redislock.Hold) error {
		for _, key := range []string{"a", "b"} {
			info := client.Do(ctx, "LOCK.INFO", t.Name()+":"+key).Val().(map[any]any)
			equal(t, info["holders"].([]any)[0].(map[any]any)["fence"], any(hold.FenceOf(key)))
		}
		equal(t, hold.Fence(), hold.FenceOf("a"))
		equal(t, hold.FenceOf("c"), 0)
		return nil
	}), nil)
}

// The server would answer NOTHELD, which would pass for a loss.
func TestAGuardedCallNeedsAnExclusiveHold(t *testing.T) {
	ctx, _, locks := setUp(t)
	downgraded := acquire(t, locks, "downgraded")
	is(t, downgraded.Call(ctx, "GET", t.Name()).Err(), redis.Nil)
	is(t, downgraded.Downgrade(ctx), nil)
	for _, hold := range []*redislock.Hold{downgraded, acquire(t, locks, "shared", redislock.Shared())} {
		says(t, hold.Call(ctx, "GET", t.Name()).Err(), "exclusive")
		is(t, hold.Release(ctx), nil)
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	ctx, client, locks := setUp(t)
	for name, options := range map[string][]redislock.Option{
		"Lease":    {redislock.Lease(30)},
		"MaxHold":  {redislock.MaxHold(0)},
		"MinHold":  {redislock.MinHold(time.Minute), redislock.MaxHold(time.Second)},
		"PERMITS":  {redislock.Permits(4, 3)},
		"LIMIT":    {redislock.Limit(0)},
		"REPLICAS": {redislock.Replicas(-1)},
	} {
		says(t, locks.Do(ctx, "k", nothing, options...), name)
	}
	says(t, locks.DoAll(ctx, nil, nothing), "no key")
	says(t, open(t, client, redislock.Timeout(0)).Do(ctx, "k", nothing), "Timeout")
	_, err := open(t, nil).IsLocked(ctx, "k")
	says(t, err, "client")
	is(t, locks.Do(ctx, "k", nothing), nil)
}

func TestAHoldIsAbandonedOnlyWhenNothingCanReleaseIt(t *testing.T) {
	warnings := make(lines, 2)
	ctx, _, locks := setUp(t, redislock.Logger(slog.New(slog.NewTextHandler(warnings, nil))))
	kept := acquire(t, locks, "kept")
	forgotten, err := locks.Acquire(ctx, "forgotten\nkey")
	is(t, err, nil)
	work := forgotten.Context()
	eventually(t, "the work is told", func() bool {
		runtime.GC()
		return errors.Is(context.Cause(work), redislock.ErrLost)
	})
	says(t, errors.New(<-warnings), `forgotten\nkey`)
	is(t, kept.Err(), nil)
}

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestAResentAcquireCountsItsMaximumFromTheFirstGrant(t *testing.T) {
	t.Parallel()
	var isLosing atomic.Bool
	dialer := func(ctx context.Context, _, addr string) (net.Conn, error) { return dialLossy(ctx, addr, &isLosing) }
	ctx, admin, key := patient(t), connect(t, &redis.Options{Addr: addr}), t.Name()+":k"
	locks := open(t, connect(t, &redis.Options{Addr: addr, Dialer: dialer}), redislock.Timeout(time.Second))
	is(t, acquire(t, locks, "warm-up").Release(ctx), nil)
	isLosing.Store(true)
	go func() {
		for ctx.Err() == nil && isLosing.Load() {
			isLosing.Store(admin.Exists(ctx, key).Val() == 0 || admin.PTTL(ctx, key).Val() > 19500*time.Millisecond)
			time.Sleep(10 * time.Millisecond)
		}
	}()
	hold := acquire(t, locks, "k", redislock.MaxHold(20*time.Second))
	if onServer := admin.PTTL(ctx, key).Val(); hold.Remaining() > onServer {
		t.Fatalf("it counts on %v, and the server has %v", hold.Remaining(), onServer)
	}
}

func TestGoroutinesExcludeEachOtherWhileConnectionsBreak(t *testing.T) {
	t.Parallel()
	ctx, client := patient(t), connect(t, &redis.Options{Addr: ownServer(t, "").Addr})
	locks := open(t, client)
	is(t, client.Set(ctx, t.Name()+":string", "", 0).Err(), nil)
	var inside atomic.Int32
	var group sync.WaitGroup
	for worker := range 30 {
		group.Go(func() {
			for turn := range 20 {
				// An error must reach only its own call, of those in one pipeline.
				if err := locks.Do(ctx, "string", nothing); !redis.HasErrorPrefix(err, "WRONGTYPE") {
					t.Error("a string was locked:", err)
				}
				if err := locks.Do(ctx, "k", func(context.Context, *redislock.Hold) error {
					defer inside.Add(-1)
					if inside.Add(1) > 1 {
						return errors.New("two holders")
					} else if turn == worker && turn%3 == 0 {
						return client.ClientKillByFilter(ctx, "TYPE", "normal").Err()
					}
					return nil
				}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	equal(t, client.Exists(ctx, t.Name()+":k").Val(), 0)
}

// Not parallel, so that all of the library's goroutines are this test's.
func TestCloseLeavesNoGoroutine(t *testing.T) {
	ctx, client := patient(t), connect(t, &redis.Options{Addr: addr})
	is(t, client.Do(ctx, "LOCK.ACQUIRE", t.Name()+":busy", "rival", 60000).Err(), nil)
	before, locks, waited := runtime.NumGoroutine(), open(t, client), make(chan error)
	hold := acquire(t, locks, "k")
	go func() { waited <- locks.Do(ctx, "busy", nothing) }()
	eventually(t, "it waits", func() bool { return waiters(client, t.Name()+":busy") == 1 })
	is(t, hold.Release(ctx), nil)

	is(t, locks.Close(), nil)
	equal(t, waiters(client, t.Name()+":busy"), 0)
	is(t, <-waited, redislock.ErrClosed)
	is(t, locks.Do(ctx, "k", nothing), redislock.ErrClosed)
	eventually(t, "the goroutines have returned", func() bool {
		var stacks bytes.Buffer
		is(t, pprof.Lookup("goroutine").WriteTo(&stacks, 2), nil)
		return runtime.NumGoroutine() <= before && !strings.Contains(stacks.String(), "\nredislock.")
	})
}

func TestKeysThatKeepOutlastingTheirMaxHoldAreAnError(t *testing.T) {
	ctx, client, locks := setUp(t)
	// The rivals of an earlier run of this test may still be queued.
	name := "b" + rand.Text()
	later := t.Name() + ":" + name
	// Each rival keeps the later key for longer than the maximum, and the next is queued before that ends.
	is(t, client.Do(ctx, "LOCK.ACQUIRE", later, "rival", 300).Err(), nil)
	rivals, stop := context.WithCancel(ctx)
	defer stop()
	for range 2 {
		go func() {
			for rivals.Err() == nil {
				client.Do(rivals, "LOCK.ACQUIRE", later, rand.Text(), 300, "BLOCK", 2000)
			}
		}()
	}
	_, err := locks.AcquireAll(ctx, []string{"a", name}, redislock.MaxHold(250*time.Millisecond))
	is(t, err, redislock.ErrLost)
}
