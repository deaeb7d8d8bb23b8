package action

// UploadKey is the one key of the reference that stands for {file: PATH} once the file has been uploaded.
// A plan cannot write it.
const UploadKey = "$upload"

// Reference names a value that may be secret. {secret: NAME} and {model: "NODE:path:to:key"} can stand wherever a
// parameter is free-form, and {file: PATH} as the whole of one. The worker puts the value in its place when it acts,
// so the value never enters an event or the run's log.
type Reference struct {
	Secret string // a file in the service's secrets directory
	Model  string // a parameter of the reclass model
	Upload string // an object in api.BucketFiles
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
	ref.Upload, _ = m[UploadKey].(string)
	return ref, ref != Reference{}
}
