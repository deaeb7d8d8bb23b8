// Package reclass_test checks muster's resolver and generated plans against real models and against reclass's own
// output.
//
// "Samples" in lab/README.md says where the models come from. Each sample has classes/, nodes/, reclass-config.yml and
// expected/. The directory expected/ holds the answer of reclass 1.7.0 for each node. NODE.json.gz is the output of
// `reclass -o json -n NODE`, without timestamp and uri. NODE.error.txt has "exit CODE" and the message.
//
// The OPNFV samples take more work, and no script does it:
//
//   - classes/service/NAME is metadata/service of salt-formulas/salt-formula-NAME on 2017-08-18.
//   - nodes/_generated has the nodes that cfg01 declares.
//   - opnfv-baremetal also needs a class that declares mas01, and must ignore the classes that the older classes/system
//     lacks.
package reclass_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/reclass"
)

func sample(t testing.TB, path ...string) string {
	t.Helper()
	return labtest.Sample(t, "reclass", filepath.Join(path...))
}

// glob returns the files that match a path. It fails the test unless there are count of them.
func glob(t testing.TB, count int, path ...string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(path...))
	require.NoError(t, err)
	require.Len(t, files, count, "files that match %s", filepath.Join(path...))
	return files
}

func resolve(dir, name string) (*reclass.Node, error) {
	model, err := reclass.Open(dir)
	if err != nil {
		return nil, err
	}
	return model.Node(name)
}

// varying matches the two fields of a node's header that the recordings leave out.
var varying = regexp.MustCompile(`(?m),\n {4}"(uri|timestamp)": ".*"`)

// nodeinfo runs `muster reclass` for one node. It runs in the sample's directory, as reclass did for the recordings.
func nodeinfo(t *testing.T, dir, name string) outcome {
	cmd := musterlab.NewShell(t).Command("muster", "reclass", "-o", "json", "-n", name)
	cmd.Dir = dir
	return finish(t, cmd)
}

// tokens returns a JSON document's tokens, so that a comparison checks the order of keys and distinguishes 1 from 1.0.
func tokens(t *testing.T, data []byte) (all []json.Token) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)
		all = append(all, token)
	}
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	if filepath.Ext(path) == ".gz" {
		unzipped, err := gzip.NewReader(bytes.NewReader(data))
		require.NoError(t, err)
		data, err = io.ReadAll(unzipped)
		require.NoError(t, err)
	}
	return data
}

func TestRecordedAnswers(t *testing.T) {
	for _, file := range glob(t, 92, sample(t), "*", "expected", "*.json.gz") {
		dir, name := filepath.Dir(filepath.Dir(file)), strings.TrimSuffix(filepath.Base(file), ".json.gz")
		t.Run(filepath.Base(dir)+"/"+name, func(t *testing.T) {
			got := nodeinfo(t, dir, name)
			require.Zero(t, got.Code, got.Err)
			require.Equal(t, tokens(t, read(t, file)), tokens(t, []byte(varying.ReplaceAllString(got.Out, ""))))
		})
	}
}

// culprit matches the class, key or reference that one of reclass's error messages names.
var culprit = regexp.MustCompile(`Class (\S+) not found|Class name (\S+) not|node '(\S+)'|` +
	`, at (\S+), in|(?m)^\s+(\$\{.*\})$`)

// knockOn matches the follow-on errors that reclass reports only because it continues with None for a key that failed.
var knockOn = regexp.MustCompile(`.*None.*`)

func TestRecordedErrors(t *testing.T) {
	for _, file := range glob(t, 17, sample(t), "*", "expected", "*.error.txt") {
		dir, name := filepath.Dir(filepath.Dir(file)), strings.TrimSuffix(filepath.Base(file), ".error.txt")
		t.Run(filepath.Base(dir)+"/"+name, func(t *testing.T) {
			got := nodeinfo(t, dir, name)
			require.Contains(t, string(read(t, file)), fmt.Sprintf("exit %d\n", got.Code))
			require.Empty(t, got.Out)
			culprits := culprit.FindAllStringSubmatch(knockOn.ReplaceAllString(string(read(t, file)), ""), -1)
			require.NotEmpty(t, culprits)
			for _, m := range culprits {
				require.Contains(t, got.Err, strings.Join(m[1:], ""))
			}
		})
	}
}

func TestCasesFromBugReports(t *testing.T) {
	for _, file := range glob(t, 5, "testdata", "cases", "*", "expected*") {
		t.Run(filepath.Base(filepath.Dir(file)), func(t *testing.T) {
			got := nodeinfo(t, filepath.Dir(file), "n1")
			if filepath.Ext(file) == ".txt" {
				require.Equal(t, 65, got.Code)
				require.Contains(t, got.Err, strings.TrimSpace(string(read(t, file))))
				return
			}
			var node struct{ Parameters map[string]any }
			require.NoError(t, json.Unmarshal([]byte(got.Out), &node), got.Err)
			delete(node.Parameters, "_reclass_")
			var want map[string]any
			require.NoError(t, json.Unmarshal(read(t, file), &want))
			require.Equal(t, want, node.Parameters)
		})
	}
}

func TestRealModelsPrintAsWithReclass(t *testing.T) {
	o := startOracle(t)
	for _, name := range []string{"opnfv-baremetal", "kapitan-kubernetes", "rs-inventory"} {
		argv := []string{"reclass", "--inventory", "--no-refs", "-b", sample(t, name)}
		theirs, ours := o.run(t, false, sample(t, name), argv...), dropIn(sample(t, name), argv...)
		require.Zero(t, theirs.Code, theirs.Err)
		require.Equal(t, theirs.timeless(), ours.timeless(), name)
	}
}
