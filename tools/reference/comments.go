package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/internal/app/help"
	"github.com/muster-fleet/muster/pkg/action"
)

// comments holds the doc comments of one package.
type comments struct {
	// byName holds each comment under "Type", "Type.Field", or the lower-case name of a variable or constant.
	byName map[string]string
	// specs holds the first paragraph of the comment on each action and source, by its name in a plan. details holds the
	// other paragraphs, which only the reference pages show.
	specs, details map[string]string
	// sections holds the text under each heading of the package's comment.
	sections map[string]string
	// settings holds the name of each setting's field, by the setting's key.
	settings  map[string]string
	structs   []string
	constants []constant
}

type constant struct{ name, value, comment string }

func prose(groups ...*ast.CommentGroup) string {
	var words []string
	for _, group := range groups {
		words = append(words, strings.Fields(group.Text())...)
	}
	return strings.Join(words, " ")
}

// markdown takes the indentation off a comment's lists, which is all that makes them differ from Markdown's.
func markdown(text string) string {
	return strings.TrimSpace(strings.NewReplacer("\n  - ", "\n- ", "\n    ", "\n  ").Replace("\n" + text))
}

func readComments(dir string) (*comments, error) {
	c := &comments{
		byName: map[string]string{}, specs: map[string]string{}, details: map[string]string{},
		sections: map[string]string{}, settings: map[string]string{},
	}
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		for _, section := range strings.Split(file.Doc.Text(), "\n# ")[1:] {
			heading, text, _ := strings.Cut(section, "\n")
			c.sections[heading] = markdown(text)
		}
		for _, declaration := range file.Decls {
			if group, ok := declaration.(*ast.GenDecl); ok {
				c.read(group)
			}
		}
	}
	return c, err
}

func (c *comments) read(group *ast.GenDecl) {
	var shared *ast.CommentGroup
	if !group.Lparen.IsValid() {
		shared = group.Doc
	}
	for _, spec := range group.Specs {
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			c.byName[spec.Name.Name] = prose(shared, spec.Doc)
			if fields, ok := spec.Type.(*ast.StructType); ok && spec.Name.IsExported() {
				c.structs = append(c.structs, spec.Name.Name)
				c.readFields(spec.Name.Name, fields)
			}
		case *ast.ValueSpec:
			if len(spec.Values) == 1 && spec.Names[0].IsExported() {
				c.readValue(spec.Names[0].Name, spec.Values[0], prose(shared, spec.Doc, spec.Comment))
				c.readSpec(spec, shared.Text()+spec.Doc.Text())
			}
		}
	}
}

// readFields reads the comments of a struct's fields. A field without a comment gets the previous field's comment, if that
// comment mentions the field's name.
func (c *comments) readFields(typeName string, fields *ast.StructType) {
	before := ""
	for _, field := range fields.Fields.List {
		for _, name := range field.Names {
			text := prose(field.Doc, field.Comment)
			if text == "" && regexp.MustCompile(`\b`+name.Name+`\b`).MatchString(before) {
				text = before
			}
			c.byName[typeName+"."+name.Name], before = text, text
			if field.Tag != nil {
				key, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("setting"), ",")
				c.settings[key] = name.Name
			}
		}
	}
}

func (c *comments) readValue(name string, value ast.Expr, comment string) {
	c.byName[strings.ToLower(name)] = strings.TrimPrefix(comment, name+" ")
	if literal, ok := value.(*ast.BasicLit); ok && literal.Kind == token.STRING {
		text, _ := strconv.Unquote(literal.Value)
		c.constants = append(c.constants, constant{name, text, c.byName[strings.ToLower(name)]})
	}
}

// readSpec keeps the comment on a variable, if that variable declares an action or a source.
func (c *comments) readSpec(variable *ast.ValueSpec, comment string) {
	if name := declaredName(variable.Values[0]); name != "" {
		first, rest, _ := strings.Cut(strings.TrimPrefix(comment, variable.Names[0].Name+" "), "\n\n")
		c.specs[name], c.details[name] = strings.Join(strings.Fields(first), " "), markdown(rest)
	}
}

// specs holds the comments of the packages that declare actions, by service. Package action itself is under "".
type specs map[string]*comments

func readSpecs(catalog action.Catalog) (all specs, err error) {
	all = specs{}
	if all[""], err = readComments("pkg/action"); err != nil {
		return nil, err
	}
	for _, w := range catalog {
		if all[w.Name], err = readComments("services/" + w.Name + "/spec"); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// spec returns the comment on the variable that declares an action or a source.
func (c *comments) spec(name string) string { return capitalized(c.specs[name]) }

// setting returns the comment on a worker's setting, with each Go field name replaced by its key.
func (c *comments) setting(key string) string {
	text := c.byName["Settings."+c.settings[key]]
	for other, field := range c.settings {
		if other != "" {
			text = withKey(text, field, other)
		}
	}
	return text
}

// declaredName returns the name of the action or source that an expression declares. That is the Name field of a Spec or
// SourceSpec literal, or the first argument of a call that builds a spec.
func declaredName(value ast.Expr) string {
	var name ast.Expr
	switch value := value.(type) {
	case *ast.CallExpr:
		if len(value.Args) > 0 {
			name = value.Args[0]
		}
	case *ast.CompositeLit:
		for _, element := range value.Elts {
			if pair, ok := element.(*ast.KeyValueExpr); ok && types.ExprString(pair.Key) == "Name" {
				name = pair.Value
			}
		}
	}
	if literal, ok := name.(*ast.BasicLit); ok {
		text, _ := strconv.Unquote(literal.Value)
		return text
	}
	return ""
}

func bareName(t reflect.Type) string {
	name, _, _ := strings.Cut(t.Name(), "[")
	return name
}

// field returns a field's comment, with each Go field name replaced by its JSON key.
func (c *comments) field(t reflect.Type, name string) string {
	text := c.byName[bareName(t)+"."+name]
	for _, field := range help.Keyed(t) {
		text = withKey(text, field.Name, help.KeyOf(field))
	}
	return text
}

// withKey replaces a field's name by its key. A name such as VLAN is also an ordinary word, so it is replaced only at the
// start of the text.
func withKey(text, field, key string) string {
	start := `\b`
	if field == strings.ToUpper(field) {
		start = "^"
	}
	return regexp.MustCompile(start+field+`\b`).ReplaceAllLiteralString(text, code(key))
}

// meaning is field as a help.Texts.
func (c *comments) meaning(_ string, t reflect.Type, name string) string { return c.field(t, name) }
