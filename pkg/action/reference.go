package action

// Reference names a secret, as {secret: NAME} or {model: "NODE:path:to:key"}. It can stand wherever a parameter is
// free-form. The worker puts the value in its place when it acts, so the value never enters a stream.
type Reference struct {
	Secret string // a file in the service's secrets directory
	Model  string // a parameter of the reclass model
}

// AsReference tells whether a decoded JSON value is a reference.
func AsReference(v any) (Reference, bool) {
	m, _ := v.(map[string]any)
	if len(m) != 1 {
		return Reference{}, false
	}
	var ref Reference
	ref.Secret, _ = m["secret"].(string)
	ref.Model, _ = m["model"].(string)
	return ref, ref != Reference{}
}
