package kubernetes_test

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/kubelab"
	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

// BenchmarkWait compares muster with kubectl. It times each from start to exit while waiting for 200 pods that are
// already ready. It then measures how soon each reports a pod that becomes ready. That delay is measured from before
// the pod's status is sent, so it includes the API server's own write.
func BenchmarkWait(b *testing.B) {
	const pods = 200
	c := kubelab.Start(b)
	o := newOperator(b, c, "*")
	for i := range pods {
		o.pod(fmt.Sprint("web", i), podReady)
	}
	for b.Loop() {
		ours := median(5, func(int) time.Duration {
			began, ended := time.Now(), o.wait("pods", "-l", "app=web")()
			took := time.Since(began)
			require.Equal(b, pods, ended.Stages[0].Succeeded)
			return took
		})
		began, ended := time.Now(), o.Run("kubectl", "wait", "--for=condition=Ready", "pods", "-l", "app=web", "--timeout=300s")
		theirs := time.Since(began)
		require.Equal(b, pods, strings.Count(ended.Out, "condition met"), ended.Err)

		b.ReportMetric(ours.Seconds(), "muster-s")
		b.ReportMetric(theirs.Seconds(), "kubectl-s")
		b.ReportMetric(theirs.Seconds()/ours.Seconds(), "times-faster")
		b.ReportMetric(1000*publishDelay(b, c).Seconds(), "muster-delay-ms")
		b.ReportMetric(1000*kubectlDelay(b, c).Seconds(), "kubectl-delay-ms")
	}
	b.ReportMetric(0, "ns/op")
}

func median(n int, measure func(i int) time.Duration) time.Duration {
	times := make([]time.Duration, n)
	for i := range times {
		times[i] = measure(i)
	}
	slices.Sort(times)
	return times[n/2]
}

// publishDelay returns the median time from a pod's status change until a NATS subscriber receives the try's result.
// The services and NATS run as separate processes, and NATS syncs every write.
func publishDelay(b *testing.B, c *kubelab.Cluster) time.Duration {
	const changes = 41
	o, bus := newOperator(b, c, "*"), musterlab.StartNATS(b, 1)
	for i := range changes {
		o.pod(fmt.Sprint("web", i), "")
	}
	conn, err := nats.Connect(bus.URL)
	require.NoError(b, err)
	defer conn.Close()
	results, err := conn.SubscribeSync(api.EventSubject(api.NounObject, api.WhatResult, ">"))
	require.NoError(b, err)
	o.Env = append(o.Env, "NATS_URL="+bus.URL)
	o.Start("muster-coordinator")
	o.Start("muster-kube-watcher")
	plan := o.save("plan.yaml", `
targets: {pods: {k8s: {kind: pods}}}
stages: [{name: up, action: k8s.wait, targets: pods, timeout: 10m}]
`)
	kubelab.Until(b, "the services are up", func() bool {
		return o.Run("muster", "run", plan, "--id", "up", "--detach").Code == 0
	})
	o.Await(1, "watch", "pods")
	return median(changes, func(i int) time.Duration {
		time.Sleep(50 * time.Millisecond) // let the service become idle before each change
		began := time.Now()
		o.Patch(fmt.Sprintf("pods/web%d/status", i), podReady)
		result, err := results.NextMsg(time.Minute)
		took := time.Since(began)
		require.NoError(b, err)
		require.Contains(b, string(result.Data), `"succeeded"`)
		return took
	})
}

// kubectlDelay returns the median time from a pod's status change until `kubectl wait` prints its result.
func kubectlDelay(b *testing.B, c *kubelab.Cluster) time.Duration {
	o := newOperator(b, c, "*")
	return median(9, func(i int) time.Duration {
		name := fmt.Sprint("web", i)
		o.pod(name, "")
		watches := o.Requests("watch", "pods")
		output, input, err := os.Pipe()
		require.NoError(b, err)
		defer output.Close()
		cmd := o.Command("kubectl", "wait", "--for=condition=Ready", "pod/"+name)
		cmd.Stdout = input
		labtest.Start(b, cmd)
		input.Close()
		o.Await(watches+1, "watch", "pods")
		time.Sleep(200 * time.Millisecond) // kubectl's informer only notices its first list at its next poll
		began := time.Now()
		o.Patch("pods/"+name+"/status", podReady)
		_, err = bufio.NewReader(output).ReadString('\n')
		require.NoError(b, err)
		return time.Since(began)
	})
}
