package modelplan

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/muster-fleet/muster/internal/text/suggest"
	maasspec "github.com/muster-fleet/muster/services/maas-watcher/spec"
)

// unusedInCustomLayout lists the keys that salt-formula-maas ignores in a custom layout. A machine can inherit them from a
// class that was written for another layout.
var unusedInCustomLayout = []string{
	"root_size", "root_device", "physical_device", "volume_group", "volume_name", "volume_size",
}

// configureParams returns a machine's parameters for maas.configure. It leaves out an `interface` that has no ip: the
// formula uses only the MAC address of such an interface, and the enlist stage already passes that on.
func configureParams(machine key) params {
	p := params{}
	if machine.at("interface", "ip").exists() {
		p["interface"] = readMap(machine.at("interface"), reflect.TypeFor[maasspec.Interface]())
	}
	if interfaces := readMap(machine.at("interfaces"), reflect.TypeFor[maasspec.Stack]()); len(interfaces) > 0 {
		p["interfaces"] = interfaces
	}
	layout := readMap(machine.at("disk_layout"), reflect.TypeFor[maasspec.DiskLayout]())
	if layout["type"] == maasspec.LayoutCustom {
		maps.DeleteFunc(layout, func(name string, _ any) bool { return slices.Contains(unusedInCustomLayout, name) })
	}
	if len(layout) > 0 {
		p["disk_layout"] = layout
	}
	return p
}

// readMap reads a map as the type t, which is a map or a struct. For a struct, each key must be a field's JSON name. Keys
// that are null or "" are left out.
func readMap(k key, t reflect.Type) params {
	p, fields := params{}, map[string]reflect.Type{}
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			fields[field.Tag.Get("json")] = field.Type
		}
	}
	for _, entry := range k.entries() {
		switch name := entry.name(); {
		case !entry.exists() || entry.value == "":
		case t.Kind() == reflect.Map:
			p[name] = readAs(entry, t.Elem())
		case fields[name] == nil:
			entry.fail("is not a setting that muster knows%s", suggest.Nearest(name, slices.Sorted(maps.Keys(fields))))
		default:
			p[name] = readAs(entry, fields[name])
		}
	}
	return p
}

func readAs(k key, t reflect.Type) any {
	switch t.Kind() {
	case reflect.Pointer:
		return readAs(k, t.Elem())
	case reflect.Map, reflect.Struct:
		return readMap(k, t)
	case reflect.String:
		return k.text()
	case reflect.Int:
		return k.number(0)
	case reflect.Bool:
		return k.flag(false)
	case reflect.Slice:
		return k.texts()
	default: // a size, with or without a unit; the action's validation rejects anything else
		return fmt.Sprint(k.value)
	}
}
