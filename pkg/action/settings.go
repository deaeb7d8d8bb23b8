package action

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Setting is one of a worker's settings. Users write the key maas.api_key as api_key under maas in muster.yaml, or as
// the variable MUSTER_MAAS_API_KEY.
type Setting struct {
	Key  string      `json:"key"`
	Type SettingType `json:"type"`
	// Required means that the worker cannot start unless the setting is set.
	Required bool `json:"required,omitempty"`
	// Secret lets users give the value in a file instead, which they name with the setting KEY_file.
	Secret bool `json:"secret,omitempty"`
	// Path means that the value is a path. A relative path is resolved against the directory of muster.yaml.
	Path bool `json:"path,omitempty"`
	// Site marks a setting that decides which site a plan acts on, or as which user. `muster run` refuses to send a plan to
	// a running `muster up` if the two have different values for the setting. A hash of the value is stored for that
	// comparison, so never set Site on a password.
	Site bool `json:"site,omitempty"`
	// Env names a second environment variable for the setting, such as the variable that the backend's own tools read.
	Env string `json:"env,omitempty"`
	// Min is the shortest duration that is allowed.
	Min Duration `json:"min,omitempty"`

	// goType is the type of the struct field that declared the setting. It is nil if the setting came from a manifest.
	goType reflect.Type
}

// SettingType says how a setting's value is written.
type SettingType string

// The types of settings.
const (
	TextSetting     SettingType = "text"
	BoolSetting     SettingType = "bool"
	DurationSetting SettingType = "duration"
	ListSetting     SettingType = "list"
)

var settingTypes = map[SettingType]reflect.Type{
	TextSetting:     reflect.TypeFor[string](),
	BoolSetting:     reflect.TypeFor[bool](),
	DurationSetting: reflect.TypeFor[time.Duration](),
	ListSetting:     reflect.TypeFor[[]string](),
}

// Values holds the text of each setting that is set, by key.
type Values map[string]string

// SettingsOf declares a setting for each field of the struct S that has a tag like these:
//
//	URL    string        `setting:"maas.url,required,site"`
//	APIKey string        `setting:"maas.api_key,secret" env:"MAAS_KEY"`
//	CAFile string        `setting:"maas.ca_file,path"`
//	Every  time.Duration `setting:"maas.every" min:"1s"`
//
// The options are the fields of Setting. A field is a string, a bool, a time.Duration, a []string, or a type with
// UnmarshalText. SettingsOf panics on any other type, and on an unknown option.
func SettingsOf[S any]() (settings []Setting) {
	for field := range reflect.TypeFor[S]().Fields() {
		if field.Tag.Get("setting") != "" {
			settings = append(settings, settingOf(field))
		}
	}
	return settings
}

// ReadSettings fills the struct that was given to SettingsOf. A setting that is not set leaves its field zero.
func ReadSettings[S any](values Values) (settings S, err error) {
	for field, into := range reflect.ValueOf(&settings).Elem().Fields() {
		if field.Tag.Get("setting") == "" {
			continue
		}
		if s := settingOf(field); values[s.Key] != "" {
			if err := s.parse(values[s.Key], into.Addr().Interface()); err != nil {
				return settings, fmt.Errorf("%s: %w", s.Key, err)
			}
		}
	}
	return settings, nil
}

func settingOf(field reflect.StructField) Setting {
	parts := strings.Split(field.Tag.Get("setting"), ",")
	s := Setting{Key: parts[0], Type: settingTypeOf(field.Type), Env: field.Tag.Get("env"), goType: field.Type}
	if s.Type == "" {
		panic(fmt.Sprintf("setting %s: the type %s is not supported", s.Key, field.Type))
	}
	options := map[string]*bool{"required": &s.Required, "secret": &s.Secret, "path": &s.Path, "site": &s.Site}
	for _, option := range parts[1:] {
		if options[option] == nil {
			panic(fmt.Sprintf("setting %s: unknown option %q", s.Key, option))
		}
		*options[option] = true
	}
	if minimum, ok := field.Tag.Lookup("min"); ok && s.Min.UnmarshalText([]byte(minimum)) != nil {
		panic(fmt.Sprintf("setting %s: min must be a duration", s.Key))
	}
	return s
}

// settingTypeOf returns "" for a type that no setting can have.
func settingTypeOf(t reflect.Type) SettingType {
	for name, goType := range settingTypes {
		if t == goType {
			return name
		}
	}
	switch {
	case !IsText(t):
		return ""
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.String:
		return ListSetting
	}
	return TextSetting
}

// IsText tells whether a type reads itself from text, as Duration does.
func IsText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// Check returns an error if the text is not a valid value.
func (s Setting) Check(text string) error {
	goType := s.goType
	if goType == nil {
		goType = settingTypes[s.Type]
	}
	return s.parse(text, reflect.New(goType).Interface())
}

func (s Setting) parse(text string, into any) error {
	switch into := into.(type) {
	case encoding.TextUnmarshaler:
		return into.UnmarshalText([]byte(text))
	case *string:
		*into = text
	case *[]string:
		*into = SplitList(text)
	case *time.Duration:
		err := (*Duration)(into).UnmarshalText([]byte(text))
		if minimum := time.Duration(s.Min); err != nil || *into < minimum {
			return fmt.Errorf("must be a duration of at least %s, such as 90s or 720h", minimum)
		}
	case *bool:
		text = strings.ToLower(text)
		*into = slices.Contains([]string{"true", "yes", "on", "1"}, text)
		if !*into && !slices.Contains([]string{"false", "no", "off", "0"}, text) {
			return errors.New("must be true or false")
		}
	}
	return nil
}

// SplitList returns the entries of a setting that is a list. Commas or spaces separate them.
func SplitList(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }
