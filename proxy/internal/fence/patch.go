package fence

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// pinPatch returns a patch that conflicts unless the object has the given resourceVersion. YAML becomes JSON, which is valid YAML.
func pinPatch(patch []byte, contentType, resourceVersion string) ([]byte, error) {
	patch, _, mediaType, err := apirequest.DecodeBody(patch, contentType)
	if err != nil {
		return nil, err
	}
	version, _ := json.Marshal(resourceVersion) // A string always encodes.
	if mediaType != string(types.JSONPatchType) {
		patch, err = withMember(patch, version, "metadata", "resourceVersion")
		return patch, apirequest.UnreadableBody(err)
	}
	var operations []json.RawMessage
	if err := json.Unmarshal(patch, &operations); err != nil {
		return nil, apirequest.UnreadableBody(err)
	}
	return json.Marshal(append(operations, json.RawMessage(`{"op":"add","path":"/metadata/resourceVersion","value":`+string(version)+`}`)))
}

// withMember sets a nested member of a JSON object. Unlike a merge, it keeps the nulls, which mean something in a patch.
func withMember(object, value json.RawMessage, path ...string) (_ json.RawMessage, err error) {
	if len(path) == 0 {
		return value, nil
	}
	members := map[string]json.RawMessage{}
	if len(object) > 0 && string(object) != "null" {
		if err := json.Unmarshal(object, &members); err != nil {
			return nil, err
		}
	}
	if members[path[0]], err = withMember(members[path[0]], value, path[1:]...); err != nil {
		return nil, err
	}
	return json.Marshal(members)
}
