package pb

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
)

func describe(messages []*descriptorpb.DescriptorProto, fields map[string]string) map[string]string {
	for _, m := range messages {
		describe(m.GetNestedType(), fields)
		for _, f := range m.GetField() {
			kind := strings.Replace(f.GetType().String(), "ENUM", "INT32", 1)
			if kind == "TYPE_MESSAGE" {
				kind = strings.TrimSuffix(filepath.Ext(f.GetTypeName()), "Proto")
			}
			repeated := f.GetLabel() == descriptorpb.FieldDescriptorProto_LABEL_REPEATED
			fields[strings.TrimSuffix(m.GetName(), "Proto")+"."+f.GetName()] = fmt.Sprint(f.GetNumber(), " ", kind, " ", repeated)
		}
	}
	return fields
}

func TestFieldsMatchHadoops(t *testing.T) {
	jars := filepath.Join(os.Getenv("MPIYARN_TOOLS"), "jars/h3.4.2/lib")
	if _, err := os.Stat(jars); err != nil && os.Getenv("CI") == "" {
		t.Skip("this test needs Hadoop's jars; scripts/test provides them")
	}
	out, err := exec.Command("java", "-cp", jars+"/*", "testdata/Descriptors.java",
		"yarn.proto.ApplicationClientProtocol", "yarn.proto.ApplicationMasterProtocol", "yarn.proto.ContainerManagementProtocol",
		"ipc.protobuf.RpcHeaderProtos", "ipc.protobuf.IpcConnectionContextProtos", "ipc.protobuf.ProtobufRpcEngine2Protos").Output()
	if err != nil {
		t.Fatal(err)
	}
	theirs := map[string]string{}
	for line := range strings.FieldsSeq(string(out)) {
		var file descriptorpb.FileDescriptorProto
		data, _ := base64.StdEncoding.DecodeString(line)
		if err := proto.Unmarshal(data, &file); err != nil {
			t.Fatal(err)
		}
		describe(file.GetMessageType(), theirs)
	}
	for name, ours := range describe(protodesc.ToFileDescriptorProto(File_hadoop_proto).GetMessageType(), map[string]string{}) {
		if theirs[name] != ours {
			t.Errorf("%s is %q here, and %q in Hadoop", name, ours, theirs[name])
		}
	}
}
