// Beam's job server for Flink, on 127.0.0.1 alone.
// Beam's own driver listens on all interfaces whatever `--job-host` says, and runs any job that it is sent.
// job_server.py fills in VENDORED, which is the version of gRPC inside Beam.

import java.io.IOException;
import java.net.*;
import java.util.List;
import org.apache.beam.model.pipeline.v1.Endpoints.ApiServiceDescriptor;
import org.apache.beam.runners.flink.*;
import org.apache.beam.runners.jobsubmission.JobServerDriver;
import org.apache.beam.sdk.fn.server.ServerFactory;
import org.apache.beam.sdk.io.FileSystems;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.vendor.grpc.VENDORED.io.grpc.BindableService;
import org.apache.beam.vendor.grpc.VENDORED.io.grpc.Server;
import org.apache.beam.vendor.grpc.VENDORED.io.grpc.netty.NettyServerBuilder;

public class Driver extends JobServerDriver {
  Driver(FlinkJobServerDriver.FlinkServerConfiguration flags) {
    super(flags, new Loopback(), new Loopback(), () -> FlinkJobInvoker.create(flags));
  }

  public static void main(String[] flags) {
    FileSystems.setDefaultPipelineOptions(PipelineOptionsFactory.create());
    new Driver(FlinkJobServerDriver.parseArgs(flags)).run();
  }

  static class Loopback extends ServerFactory {
    public Server allocateAddressAndCreate(List<BindableService> services, ApiServiceDescriptor.Builder address)
        throws IOException {
      Server server = create(services, address.setUrl("127.0.0.1:0").build());
      address.setUrl("127.0.0.1:" + server.getPort());
      return server;
    }

    public Server create(List<BindableService> services, ApiServiceDescriptor address) throws IOException {
      int port = URI.create("//" + address.getUrl()).getPort();
      NettyServerBuilder builder = NettyServerBuilder.forAddress(new InetSocketAddress("127.0.0.1", port));
      services.forEach(builder::addService);
      builder.maxInboundMessageSize(Integer.MAX_VALUE).permitKeepAliveTime(19, java.util.concurrent.TimeUnit.SECONDS);
      return builder.build().start();
    }
  }
}
