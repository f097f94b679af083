package redislock_test

import (
	"context"
	"errors"
	"log"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"redislock"
	"redislock/internal/testserver"
)

// These tests are for what is particular to Go and go-redis. tests/conformance has the promises of every library.

var addr string // Of the server that the tests share.

func TestMain(m *testing.M) {
	server, err := testserver.Start("")
	if err != nil {
		log.Fatal(err)
	}
	defer server.Stop()
	addr = server.Addr
	m.Run()
}

func ownServer(t *testing.T, config string) *testserver.Server {
	t.Helper()
	server, err := testserver.Start(config)
	is(t, err, nil)
	t.Cleanup(server.Stop)
	return server
}

func connect(t *testing.T, options *redis.Options) *redis.Client {
	client := redis.NewClient(options)
	t.Cleanup(func() { client.Close() })
	return client
}

// open gives each test its own keys, and a timeout that a busy machine does not reach.
func open(t *testing.T, client redis.UniversalClient, options ...redislock.ClientOption) *redislock.Locks {
	options = append([]redislock.ClientOption{redislock.Prefix(t.Name() + ":"), redislock.Timeout(10 * time.Second)}, options...)
	locks := redislock.New(client, options...)
	t.Cleanup(func() { locks.Close() })
	return locks
}

func setUp(t *testing.T, options ...redislock.ClientOption) (context.Context, *redis.Client, *redislock.Locks) {
	t.Parallel()
	client := connect(t, &redis.Options{Addr: addr})
	return patient(t), client, open(t, client, options...)
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func acquire(t *testing.T, locks *redislock.Locks, key string, options ...redislock.Option) *redislock.Hold {
	t.Helper()
	hold, err := locks.Acquire(patient(t), key, options...)
	is(t, err, nil)
	t.Cleanup(func() { hold.Release(context.Background()) })
	return hold
}

func is(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("got the error %v, and expected %v", err, expected)
	}
}

func says(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got the error %v, and expected one with %q", err, words)
	}
}

func equal[T comparable](t *testing.T, got, expected T) {
	t.Helper()
	if got != expected {
		t.Fatalf("got %v, and expected %v", got, expected)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for end := time.Now().Add(25 * time.Second); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("timed out waiting until", what)
		}
	}
}

func waiters(client *redis.Client, key string) int64 {
	info, _ := client.Do(context.Background(), "LOCK.INFO", key).Val().(map[any]any)
	count, _ := info["waiters"].(int64)
	return count
}

func nothing(context.Context, *redislock.Hold) error { return nil }

// A lossyConn loses the replies that arrive while isLosing is set.
type lossyConn struct {
	net.Conn
	isLosing *atomic.Bool
}

func (c lossyConn) Read(buffer []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(buffer); err != nil || !c.isLosing.Load() {
			return n, err
		}
	}
}

func dialLossy(ctx context.Context, addr string, isLosing *atomic.Bool) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return lossyConn{conn, isLosing}, nil
}
