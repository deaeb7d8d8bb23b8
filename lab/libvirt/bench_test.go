package libvirt_test

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	domains  = 1000
	waitPlan = `
targets: {guests: [{name: "vm[000:999]", parent: kvm01}]}
stages: [{name: up, action: vm.wait, targets: guests}]`
	domainXML = `<domain type="test"><name>vm%03d</name><memory>1024</memory><os><type>hvm</type></os></domain>`
)

// arrival is the time at which an event about a domain arrived.
type arrival struct {
	domain string
	at     time.Time
}

// BenchmarkAwait1000Domains runs vm.wait on domains of libvirt's test driver, and starts them one after another as fast
// as libvirtd allows. For each domain it measures three delays from the start call: until libvirt's event arrives on a
// direct connection, until vm.up is read from the events stream, and until the wait's result is read from that stream.
// The stream syncs every write.
func BenchmarkAwait1000Domains(b *testing.B) {
	for range b.N {
		lab := virtlab.Start(b)
		operator := connectToTestDriver(b, lab) // the driver drops its domains when its last connection closes
		handles := make([]virt.Domain, domains)
		for i := range handles {
			var err error
			handles[i], err = operator.DomainDefineXML(fmt.Sprintf(domainXML, i))
			require.NoError(b, err)
		}
		bus := musterlab.StartNATS(b, 1)
		socket, connections := countConnections(b, lab)
		sh := musterlab.NewShell(b, "NATS_URL="+bus.URL, "MUSTER_LIBVIRT_URI=test:///default?socket="+socket)
		for _, service := range []string{"muster-coordinator", "muster-kvm-provisioner"} {
			sh.Start(service).Await(b, `"active"`)
		}
		heard := map[string]chan arrival{
			"libvirt": bareEvents(b, lab), "vm.up": stored(b, bus, api.WhatUp), "outcome": stored(b, bus, api.WhatResult),
		}
		waiting := stored(b, bus, api.WhatProgress)
		muster := sh.Start("muster", "run", sh.File(waitPlan))
		collect(b, waiting)

		started := map[string]time.Time{}
		for _, handle := range handles {
			started[handle.Name] = time.Now()
			require.NoError(b, operator.DomainCreate(handle))
		}
		b.ReportMetric(domains/time.Since(started[handles[0].Name]).Seconds(), "starts/s")
		for what, arrivals := range heard {
			var delays []float64
			for domain, at := range collect(b, arrivals) {
				delays = append(delays, at.Sub(started[domain]).Seconds()*1000)
			}
			slices.Sort(delays)
			b.ReportMetric(delays[domains/2], what+"-p50-ms")
			b.ReportMetric(delays[domains*99/100], what+"-p99-ms")
		}
		require.Zero(b, muster.Wait())
		b.ReportMetric(float64(connections.Load()), "connections")
	}
}

func connectToTestDriver(b *testing.B, lab *virtlab.Lab) *virt.Libvirt {
	rpc := virt.NewWithDialer(dialers.NewLocal(dialers.WithSocket(lab.Socket())))
	require.NoError(b, rpc.ConnectToURI(virt.TestDefault))
	b.Cleanup(func() { _ = rpc.Disconnect() })
	return rpc
}

// countConnections returns a socket that forwards to libvirtd's socket, and a counter of the connections made to it.
func countConnections(b *testing.B, lab *virtlab.Lab) (socket string, count *atomic.Int32) {
	socket, count = lab.Socket()+"-counted", new(atomic.Int32)
	listener, err := net.Listen("unix", socket)
	require.NoError(b, err)
	b.Cleanup(func() { listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // either side may hang up
		to.Close()
	}
	go func() {
		for outer, err := listener.Accept(); err == nil; outer, err = listener.Accept() {
			count.Add(1)
			if inner, err := net.Dial("unix", lab.Socket()); err == nil {
				go pipe(inner, outer)
				go pipe(outer, inner)
			}
		}
	}()
	return socket, count
}

func bareEvents(b *testing.B, lab *virtlab.Lab) chan arrival {
	events, err := connectToTestDriver(b, lab).LifecycleEvents(b.Context())
	require.NoError(b, err)
	arrivals := make(chan arrival, 2*domains)
	go func() {
		for event := range events {
			if virt.DomainEventType(event.Event) == virt.DomainEventStarted {
				arrivals <- arrival{event.Dom.Name, time.Now()}
			}
		}
	}()
	return arrivals
}

func stored(b *testing.B, bus *musterlab.NATS, what string) chan arrival {
	conn, err := nats.Connect(bus.URL)
	require.NoError(b, err)
	b.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(b, err)
	prefix := api.EventSubject(api.NounVM, what, "")
	consumer, err := js.OrderedConsumer(b.Context(), api.StreamEvents,
		jetstream.OrderedConsumerConfig{FilterSubjects: []string{prefix + ">"}})
	require.NoError(b, err)
	arrivals := make(chan arrival, 4*domains)
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		arrivals <- arrival{strings.TrimPrefix(m.Subject(), prefix), time.Now()}
	})
	require.NoError(b, err)
	b.Cleanup(consuming.Stop)
	return arrivals
}

// collect waits for an event about each of the benchmark's domains, and returns the time of each domain's first event.
func collect(b *testing.B, arrivals chan arrival) map[string]time.Time {
	first, timeout := map[string]time.Time{}, time.After(waitTimeout)
	for len(first) < domains {
		select {
		case a := <-arrivals:
			if strings.HasPrefix(a.domain, "vm") && first[a.domain].IsZero() {
				first[a.domain] = a.at
			}
		case <-timeout:
			b.Fatalf("only %d domains were heard of", len(first))
		}
	}
	return first
}
