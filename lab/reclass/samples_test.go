// Package reclass_test holds the resolver and the generated plans against real models and reclass's own answers.
package reclass_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/pkg/reclass"
)

func sample(t *testing.T, path ...string) string {
	return filepath.Join(append([]string{labtest.Samples(t), "reclass"}, path...)...)
}

func glob(t *testing.T, path ...string) []string {
	t.Helper()
	files, err := filepath.Glob(sample(t, path...))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	return files
}

func resolve(dir, name string) (*reclass.Node, error) {
	model, err := reclass.Open(dir)
	if err != nil {
		return nil, err
	}
	return model.Node(name)
}

// nodeinfo is the node as `reclass -o json -n` prints it, without the fields that vary.
func nodeinfo(t *testing.T, n *reclass.Node) []byte {
	t.Helper()
	type header struct {
		Node        string `json:"node"`
		Name        string `json:"name"`
		Environment string `json:"environment"`
	}
	data, err := json.Marshal(struct {
		Header       header       `json:"__reclass__"`
		Classes      []string     `json:"classes"`
		Applications []string     `json:"applications"`
		Parameters   *reclass.Map `json:"parameters"`
		Exports      *reclass.Map `json:"exports"`
		Environment  string       `json:"environment"`
	}{header{n.Name, n.Name, n.Environment}, n.Classes, n.Applications, n.Parameters, n.Exports, n.Environment})
	require.NoError(t, err)
	return data
}

// tokens lists a document's tokens, so that a comparison sees the order of keys and tells 1 from 1.0.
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
		if number, ok := token.(json.Number); ok {
			token = json.Number(strings.Replace(string(number), ".0e", "e", 1))
		}
		all = append(all, token)
	}
}

func read(t *testing.T, path string) []byte {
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
	for _, file := range glob(t, "*", "expected", "*.json.gz") {
		dir, name := filepath.Dir(filepath.Dir(file)), strings.TrimSuffix(filepath.Base(file), ".json.gz")
		t.Run(filepath.Base(dir)+"/"+name, func(t *testing.T) {
			node, err := resolve(dir, name)
			require.NoError(t, err)
			require.Equal(t, tokens(t, read(t, file)), tokens(t, nodeinfo(t, node)))
		})
	}
}

// culprit finds the class, key or reference in one of reclass's messages.
var culprit = regexp.MustCompile(`Class (\S+) not found|Class name (\S+) not|node '(\S+)'|` +
	`, at (\S+), in|(?m)^\s+(\$\{.*\})$`)

// knockOn finds the faults that reclass lists only because it goes on with None for a key that failed.
var knockOn = regexp.MustCompile(`.*None.*`)

func TestRecordedErrors(t *testing.T) {
	for _, file := range glob(t, "*", "expected", "*.error.txt") {
		dir, name := filepath.Dir(filepath.Dir(file)), strings.TrimSuffix(filepath.Base(file), ".error.txt")
		t.Run(filepath.Base(dir)+"/"+name, func(t *testing.T) {
			_, err := resolve(dir, name)
			culprits := culprit.FindAllStringSubmatch(knockOn.ReplaceAllString(string(read(t, file)), ""), -1)
			require.NotEmpty(t, culprits)
			for _, m := range culprits {
				require.ErrorContains(t, err, strings.Join(m[1:], ""))
			}
		})
	}
}

func TestCasesFromBugReports(t *testing.T) {
	for _, file := range glob(t, "cases", "*", "expected*") {
		t.Run(filepath.Base(filepath.Dir(file)), func(t *testing.T) {
			node, err := resolve(filepath.Dir(file), "n1")
			if filepath.Ext(file) == ".txt" {
				require.ErrorContains(t, err, strings.TrimSpace(string(read(t, file))))
				return
			}
			require.NoError(t, err)
			parameters := map[string]any{}
			for key, value := range node.Parameters.All() {
				parameters[key] = value
			}
			delete(parameters, "_reclass_")
			got, err := json.Marshal(parameters)
			require.NoError(t, err)
			require.JSONEq(t, string(read(t, file)), string(got))
		})
	}
}
