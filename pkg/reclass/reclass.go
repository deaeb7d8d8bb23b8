// Package reclass resolves the nodes of a reclass model, with the answers of reclass 1.7.0.
//
// Where that program crashes, this package gives the evident answer or an error. It refuses storage other than files.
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

// Model is a directory of nodes and classes. It lists its files when it is opened and reads each at most once, so open
// it again to see edits. It is safe for concurrent use.
type Model struct{ files *reclass.Model }

// Open opens the model in dir, with the settings of dir/reclass-config.yml if there is one.
// The setting inventory_base_uri applies only if dir itself has no nodes directory. There need be no classes.
func Open(dir string) (*Model, error) {
	files, err := reclass.Open(dir)
	if err != nil {
		return nil, err
	}
	return &Model{files}, nil
}

// Nodes returns the names of the nodes, sorted.
func (m *Model) Nodes() []string { return m.files.Nodes() }

// Node resolves a node. An error names the node, and the file, line and key of each fault.
func (m *Model) Node(name string) (*Node, error) { return m.files.Node(name) }

// Inventory resolves every node, on all processors. The nodes are in the order in which their directories list them,
// and the error is that of the first that fails.
func (m *Model) Inventory() ([]*Node, error) { return m.files.Inventory() }
