import java.util.*;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.quota.*;
import org.apache.kafka.common.resource.*;

/** Takes BROKERS, and then "quota CLIENT BYTES_A_SECOND" or "deny" and any number of TYPE:NAME:OPERATION. */
class Administer {
    public static void main(String[] args) throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
            if (args[1].equals("quota")) {
                var client = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, args[2]));
                var rate = new ClientQuotaAlteration.Op("producer_byte_rate", Double.valueOf(args[3]));
                admin.alterClientQuotas(List.of(new ClientQuotaAlteration(client, List.of(rate)))).all().get();
                return;
            }
            var bindings = new ArrayList<AclBinding>();
            for (String denial : Arrays.copyOfRange(args, 2, args.length)) {
                String[] parts = denial.split(":");
                var resource = new ResourcePattern(ResourceType.valueOf(parts[0]), parts[1], PatternType.LITERAL);
                bindings.add(new AclBinding(resource, entry(AclOperation.ALL, AclPermissionType.ALLOW)));
                bindings.add(new AclBinding(resource, entry(AclOperation.valueOf(parts[2]), AclPermissionType.DENY)));
            }
            admin.createAcls(bindings).all().get();
        }
    }

    static AccessControlEntry entry(AclOperation operation, AclPermissionType permission) {
        return new AccessControlEntry("User:tester", "*", operation, permission);
    }
}
