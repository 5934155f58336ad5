import java.util.*;

/** Prints, in base64, the descriptor of each named class's file and of all that it imports. */
public class Descriptors {
  // By reflection, because Hadoop's versions keep protobuf under different package names.
  static Object get(Object target, String method) throws Exception {
    return target.getClass().getMethod(method).invoke(target);
  }

  static void print(Object file, Set<Object> seen) throws Exception {
    if (!seen.add(file)) return;
    System.out.println(Base64.getEncoder().encodeToString((byte[]) get(get(file, "toProto"), "toByteArray")));
    for (Object imported : (List<?>) get(file, "getDependencies")) print(imported, seen);
  }

  public static void main(String[] classes) throws Exception {
    Set<Object> seen = new HashSet<>();
    for (String name : classes) print(Class.forName("org.apache.hadoop." + name).getMethod("getDescriptor").invoke(null), seen);
  }
}
