package redislock_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"redislock"
	"redislock/internal/testserver"
)

func TestItHasTheClientsDatabaseAndProtocolButNotItsPool(t *testing.T) {
	t.Parallel()
	ctx := patient(t)
	client := connect(t, &redis.Options{Addr: addr, DB: 3, Protocol: 2, PoolSize: 1, MaxActiveConns: 1})
	onlyConn, locks := client.Conn(), open(t, client)
	defer onlyConn.Close()
	for _, key := range []string{"free", "held"} {
		equal(t, onlyConn.Exists(ctx, t.Name()+":"+key).Val(), 0)
		if key == "held" {
			acquire(t, locks, key)
			equal(t, onlyConn.Exists(ctx, t.Name()+":"+key).Val(), 1)
		}
		isLocked, err := locks.IsLocked(ctx, key)
		is(t, err, nil)
		equal(t, isLocked, key == "held")
	}
}

// selfSigned writes a certificate and its key to one file.
func selfSigned(t *testing.T) (file string, contents []byte) {
	public, private, err := ed25519.GenerateKey(nil)
	is(t, err, nil)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName, template.NotBefore = "test", time.Now().Add(-time.Hour)
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	is(t, err, nil)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	is(t, err, nil)
	contents = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	contents = append(contents, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	file = t.TempDir() + "/tls.pem"
	is(t, os.WriteFile(file, contents, 0o600), nil)
	return file, contents
}

func TestCertificatesAreUsedAndABadOneEndsTheWait(t *testing.T) {
	t.Parallel()
	file, contents := selfSigned(t)
	server := ownServer(t, fmt.Sprintf("port 0\ntls-port $PORT\ntls-cert-file %q\ntls-key-file %[1]q\ntls-ca-cert-file %[1]q", file))
	ctx, roots := patient(t), x509.NewCertPool()
	roots.AppendCertsFromPEM(contents)
	own, err := tls.X509KeyPair(contents, contents)
	is(t, err, nil)
	lock := func(config *tls.Config) error {
		defer func() { is(t, ctx.Err(), nil) }()
		return open(t, connect(t, &redis.Options{Addr: server.Addr, TLSConfig: config})).Do(ctx, "k", nothing)
	}
	is(t, lock(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{own}}), nil)
	says(t, lock(&tls.Config{RootCAs: roots}), "certificate")
	says(t, lock(&tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{own}}), "certificate")
}

// One Sentinel has two names, and the one that go-redis has chosen goes silent.
func TestASilentSentinelIsPassedOver(t *testing.T) {
	t.Parallel()
	ctx, server := patient(t), ownServer(t, "")
	sentinel, err := testserver.StartSentinel(server)
	is(t, err, nil)
	t.Cleanup(sentinel.Stop)
	var firstIsSilent, secondIsSilent atomic.Bool
	secondIsSilent.Store(true)
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: "locks", SentinelAddrs: []string{"first:1", "second:1"}, ReadTimeout: time.Second, MaxRetries: 100,
		Dialer: func(ctx context.Context, _, addr string) (net.Conn, error) {
			if isSilent := map[string]*atomic.Bool{"first:1": &firstIsSilent, "second:1": &secondIsSilent}[addr]; isSilent != nil {
				return dialLossy(ctx, sentinel.Addr, isSilent)
			}
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		},
	})
	t.Cleanup(func() { client.Close() })
	eventually(t, "it has chosen the first", func() bool { return client.Ping(ctx).Err() == nil })
	firstIsSilent.Store(true)
	secondIsSilent.Store(false)
	is(t, open(t, client, redislock.Timeout(time.Second)).Do(ctx, "k", nothing), nil)
}

func TestLocksAndWaitsFollowAsk(t *testing.T) {
	t.Parallel()
	const config = "cluster-enabled yes\ncluster-port $SPARE"
	ctx := patient(t)
	from, to := connect(t, &redis.Options{Addr: ownServer(t, config).Addr}), connect(t, &redis.Options{Addr: ownServer(t, config).Addr})
	host, port, _ := net.SplitHostPort(to.Options().Addr)
	is(t, from.ClusterAddSlotsRange(ctx, 0, 16383).Err(), nil)
	is(t, from.Do(ctx, "CLUSTER", "MEET", host, port, to.ConfigGet(ctx, "cluster-port").Val()["cluster-port"]).Err(), nil)
	slot := from.ClusterKeySlot(ctx, t.Name()+":k").Val()
	eventually(t, "the slot is moving", func() bool {
		return strings.Contains(to.ClusterInfo(ctx).Val(), "cluster_state:ok") &&
			to.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", from.ClusterMyID(ctx).Val()).Err() == nil &&
			from.Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", to.ClusterMyID(ctx).Val()).Err() == nil
	})
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{from.Options().Addr}})
	t.Cleanup(func() { cluster.Close() })
	locks, waited := open(t, cluster), make(chan error)

	hold := acquire(t, locks, "k")
	equal(t, to.ClusterCountKeysInSlot(ctx, int(slot)).Val(), 1)
	go func() { waited <- locks.Do(ctx, "k", nothing) }()
	eventually(t, "a poll waits there", func() bool { return strings.Contains(to.Info(ctx, "clients").Val(), "blocked_clients:1") })
	is(t, hold.Release(ctx), nil)
	is(t, <-waited, nil)

	says(t, open(t, to).Do(ctx, "k", nothing), "ClusterClient")
}
