package reclass_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
)

// cost is a process's wall time and CPU time in seconds, and its peak memory.
type cost struct {
	wall, cpu, peakMiB float64
}

// measure runs a program several times in a model's directory. It returns the shortest times and the highest peak
// memory.
func measure(b *testing.B, runs int, dir string, command func() *exec.Cmd) cost {
	var walls, cpus, peaks []float64
	for range runs {
		cmd := command()
		out, err := os.Create(filepath.Join(dir, "output"))
		require.NoError(b, err)
		cmd.Dir, cmd.Stdout = dir, out
		began := time.Now()
		process := labtest.Start(b, cmd)
		code := process.Wait()
		walls = append(walls, time.Since(began).Seconds())
		require.Zero(b, code, process.Output())
		require.NoError(b, out.Close())
		cpus = append(cpus, (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds())
		peaks = append(peaks, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024)
	}
	return cost{slices.Min(walls), slices.Min(cpus), slices.Max(peaks)}
}

// scaled builds a model with the given number of nodes, by repeating a sample's node files under new names. It returns
// the model's directory.
func scaled(b *testing.B, name string, nodes int) string {
	dir := b.TempDir()
	require.NoError(b, os.CopyFS(filepath.Join(dir, "classes"), os.DirFS(sample(b, name, "classes"))))
	files := map[string]string{"reclass-config.yml": string(read(b, sample(b, name, "reclass-config.yml")))}
	originals, err := filepath.Glob(filepath.Join(sample(b, name, "nodes"), "*", "*.yml"))
	require.NoError(b, err)
	topLevel, err := filepath.Glob(filepath.Join(sample(b, name, "nodes"), "*.yml"))
	require.NoError(b, err)
	require.NotEmpty(b, topLevel)
	originals = append(originals, topLevel...)
	for i := range nodes {
		files[fmt.Sprintf("nodes/n%d.example.yml", i)] = string(read(b, originals[i%len(originals)]))
	}
	writeModel(b, dir, files)
	return dir
}

func BenchmarkInventoryOf1000Nodes(b *testing.B) {
	// reclass-rs is a library. This script only builds the inventory, so the time excludes converting and printing it.
	const rustInventory = `import reclass_rs
assert len(reclass_rs.Reclass.from_config_file(".", "reclass-config.yml").inventory().nodes) == 1000`
	// reclass-rs can also resolve the OPNFV model, but takes minutes, so it is only timed on the Kapitan model.
	opnfv, kapitan := scaled(b, "opnfv-baremetal", 1000), scaled(b, "kapitan-kubernetes", 1000)
	shell, rust := musterlab.NewShell(b), labtest.Program(b, "reclass-python")
	muster := func() *exec.Cmd { return shell.Command("muster", "reclass", "-i", "-o", "json") }
	for b.Loop() {
		ours := measure(b, 3, opnfv, muster)
		theirs := measure(b, 1, opnfv, func() *exec.Cmd { return debian(b, "-i", "-o", "json") })
		b.ReportMetric(ours.cpu, "opnfv-muster-cpu-s")
		b.ReportMetric(ours.peakMiB, "opnfv-muster-MiB")
		b.ReportMetric(theirs.cpu, "opnfv-reclass-cpu-s")
		b.ReportMetric(theirs.cpu/ours.cpu, "opnfv-reclass/muster")

		ours = measure(b, 3, kapitan, muster)
		theirs = measure(b, 3, kapitan, func() *exec.Cmd { return exec.Command(rust, "-c", rustInventory) })
		b.ReportMetric(ours.wall, "kapitan-muster-wall-s")
		b.ReportMetric(ours.peakMiB, "kapitan-muster-MiB")
		b.ReportMetric(theirs.wall, "kapitan-rs-wall-s")
	}
}

func BenchmarkOneNode(b *testing.B) {
	dir, shell := b.TempDir(), musterlab.NewShell(b)
	require.NoError(b, os.CopyFS(dir, os.DirFS(sample(b, "opnfv-baremetal"))))
	for _, node := range []string{"kvm01", "ctl01"} {
		argv := []string{"reclass", "-o", "json", "-n", node + ".baremetal-mcp-ocata-ovs-ha.local"}
		b.Run(node, func(b *testing.B) {
			for b.Loop() {
				ours := measure(b, 10, dir, func() *exec.Cmd { return shell.Command("muster", argv...) })
				theirs := measure(b, 10, dir, func() *exec.Cmd { return debian(b, argv[1:]...) })
				b.ReportMetric(ours.wall*1000, "muster-wall-ms")
				b.ReportMetric(theirs.wall*1000, "reclass-wall-ms")
				b.ReportMetric(theirs.wall/ours.wall, "reclass/muster-wall")
				b.ReportMetric(theirs.cpu/ours.cpu, "reclass/muster-cpu")
			}
		})
	}
}
