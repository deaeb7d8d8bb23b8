// Package reclass resolves the nodes of a reclass model, with the same results as reclass 1.7.0.
//
// Where reclass itself would crash, this package returns the obviously intended result or an error. It supports only
// models that are stored as plain files (yaml_fs).
package reclass

import "github.com/muster-fleet/muster/internal/model/reclass"

// ErrNoNode means that the model has no file for a node.
var ErrNoNode = reclass.ErrNoNode

type (
	// Node is a resolved node: its Name, Environment, Classes, Applications, Parameters and Exports.
	Node = reclass.Node

	// Map holds parameters or exports, in the order in which their keys were first set. It has Get, All and MarshalJSON.
	// A value is nil, a bool, an int64, a *big.Int, a float64, a string, a []any or a *Map.
	Map = reclass.Map
)

// Model is a directory of nodes and classes. Open lists the files, and each file is read at most once, so open the
// model again to see later edits. A Model is safe for concurrent use.
type Model struct{ files *reclass.Model }

// Open opens the model in dir. It uses the settings in dir/reclass-config.yml if that file exists. The setting
// inventory_base_uri applies only if dir itself has no nodes directory. The classes directory may be missing.
func Open(dir string) (*Model, error) {
	files, err := reclass.Open(dir)
	if err != nil {
		return nil, err
	}
	return &Model{files}, nil
}

// Nodes returns the names of the nodes, sorted.
func (m *Model) Nodes() []string { return m.files.Nodes() }

// Node resolves one node. An error names the node, and gives the file, line and key of each problem.
func (m *Model) Node(name string) (*Node, error) { return m.files.Node(name) }

// Inventory resolves every node, in parallel. The nodes are in the order in which the file system lists their files. If
// several nodes fail, Inventory returns the error of the first in that order.
func (m *Model) Inventory() ([]*Node, error) { return m.files.Inventory() }
