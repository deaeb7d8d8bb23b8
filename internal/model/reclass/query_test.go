package reclass_test

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/model/reclass"
)

var exporters = files{
	"classes/db.yml": "exports: {role: db, ip: '${ip}'}",
	"nodes/db1.yml":  "classes: [db]\nparameters: {ip: a, unrelated: '${gone}'}\nexports: {rank: 1}",
	"nodes/db2.yml":  "classes: [db]\nparameters: {ip: '\\${b}'}\nexports: {rank: '1', half: {good: 1, bad: '${gone}'}}",
	"nodes/db3.yml":  "parameters: {m: {a: 1, b: '${gone}'}}\nexports: {copy: '${m}'}",
	"nodes/far.yml":  "classes: [db]\nparameters: {ip: c}\nenvironment: prd",
}

func asking(query string) files {
	f := maps.Clone(exporters)
	f["nodes/n.yml"] = "exports: {role: web, ip: 10.0.0.1}\nparameters:\n  wanted: db\n  nothing:\n  k: " + query
	return f
}

func TestQueries(t *testing.T) {
	for query, want := range map[string]string{
		"$[ exports:ip ]":                              `{"db1":"a","db2":"${b}","n":"10.0.0.1"}`,
		"$[ exports:ip if exports:role != db ]":        `{"n":"10.0.0.1"}`,
		"$[ +AllEnvs IF self:wanted == exports:role ]": `["db1","db2","far"]`,
		"$[ if exports:rank == TRUE ]":                 `["db1"]`,
		"$[ if exports:rank != 1 ]":                    `["db2"]`,
		"$[ if exports:ip == 10.0.0.1 ]":               `["n"]`,
		"$[ +IgnoreErrors exports:half ]":              `{"db2":{"good":1}}`,
		"$[ exports:half:good ]":                       `{"db2":1}`,
		"$[ +IgnoreErrors exports:copy ]":              `{}`,
		"$[ exports:nobody ]":                          `{}`,
		"${q:db1}\n  q: $[ exports:ip ]":               `"a"`,
		"$[ if exports:role == web or exports:role == db and exports:rank == 1.0 ]": `["db1"]`,
	} {
		node, err := asking(query).node(t)
		require.NoError(t, err, query)
		require.JSONEq(t, want, valueOf(t, node, "k"), query)
	}
}

func TestQueriesThatFail(t *testing.T) {
	for query, want := range map[string]string{
		"$[ exports:half ]":                     "db2.yml:3: half:bad: cannot resolve ${gone}",
		"$[ if exports:role == self:gone ]":     "n.yml:5: k: cannot resolve ${gone}",
		"$[ if exports:role == self:nothing ]":  "compares with nothing, which is null",
		"$[ if exports:role = db ]":             "n.yml:5: k: a test in an inventory query must be A == B",
		"$[ if a == b ]":                        "must compare exports:KEY with a value",
		"$[ exports:ip unless exports:a == 1 ]": `needs "if" before its first test`,
		"$[]":                                   `needs "if" before its first test`,
		"$[ exports:ip":                         "must be a whole value",
	} {
		_, err := asking(query).node(t)
		require.ErrorContains(t, err, want, query)
	}
	for text, want := range map[string]string{
		"classes: [gone]": "fails on node other: ",
		"parameters: [":   "other.yml:1: did not find",
		"exports:\n  ip: ${q}\nparameters:\n  q: $[ exports:ip ]": "cannot depend on another query",
		"exports:\n  ip: $[ exports:ip ]":                         "an export cannot hold an inventory query",
	} {
		f := asking("$[ +IgnoreErrors exports:ip ]")
		f["nodes/other.yml"] = text
		_, err := f.node(t)
		require.ErrorContains(t, err, want, text)
	}
}

func TestAQueryCanPassOverMalformedNodes(t *testing.T) {
	f := asking("$[ if exports:role == db ]")
	f["nodes/other.yml"], f["reclass-config.yml"] = "a: 'b", "inventory_ignore_failed_node: true"
	node, err := f.node(t)
	require.NoError(t, err)
	require.Equal(t, `["db1","db2"]`, valueOf(t, node, "k"))
}

func TestAPreviewTakesThePlaceOfItsNodeInQueries(t *testing.T) {
	model, err := reclass.Open(exporters.write(t))
	require.NoError(t, err)
	node, err := model.Preview("db2.yml", []byte("exports: {ip: new}\nparameters:\n  k: $[ exports:ip ]"))
	require.NoError(t, err)
	require.JSONEq(t, `{"db1":"a","db2":"new"}`, valueOf(t, node, "k"))
}
