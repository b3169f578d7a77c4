import java.io.ByteArrayOutputStream;
import java.util.HexFormat;
import org.apache.avro.Schema;
import org.apache.avro.generic.*;
import org.apache.avro.io.*;

/** Takes "read SCHEMA HEX" and prints Avro's JSON form, or "write SCHEMA JSON" and prints hex. */
class Transcode {
    public static void main(String[] args) throws Exception {
        Schema schema = new Schema.Parser().parse(args[1]);
        boolean reads = args[0].equals("read");
        var out = new ByteArrayOutputStream();
        Decoder decoder = reads
                ? DecoderFactory.get().binaryDecoder(HexFormat.of().parseHex(args[2]), null)
                : DecoderFactory.get().jsonDecoder(schema, args[2]);
        Encoder encoder = reads
                ? EncoderFactory.get().jsonEncoder(schema, out)
                : EncoderFactory.get().blockingBinaryEncoder(out, null);
        new GenericDatumWriter<>(schema).write(new GenericDatumReader<>(schema).read(null, decoder), encoder);
        encoder.flush();
        System.out.writeBytes(reads ? out.toByteArray() : HexFormat.of().formatHex(out.toByteArray()).getBytes());
        System.out.flush();
    }
}
